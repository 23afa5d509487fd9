"""Which of the listed devices get their code, where one can cost another its own."""

import functools
from collections.abc import Mapping
from dataclasses import replace

from rocmdoctor.facts.program import Bundle, CodeFile, Program
from rocmdoctor.runtime import hip_code
from rocmdoctor.runtime.hip_rules import HipRules
from rocmdoctor.runtime.outcomes import Device, Gap


def with_loading(
    devices: tuple[Device, ...],
    files: list[CodeFile],
    program: Program,
    env: Mapping[str, str],
    rules: HipRules,
) -> tuple[Device, ...]:
    tensile = hip_code.folder_in_use(program.rocblas, env)
    own_unbundler = hip_code.uses_own_unbundler(env)

    mixed = _first_sramecc_where_mixed(devices)

    def is_taken(bundle: Bundle, target: str, features: tuple[str, ...]) -> bool:
        if target not in mixed or not hip_code.is_shared_by_sramecc(bundle, target):
            return False
        winner = rules.sramecc_that_gets_shared_code(
            bundle.format, hip_code.has_generic(bundle), own_unbundler, mixed[target]
        )
        return winner not in (None, *features)

    @functools.cache
    def gaps_of(target: str, features: tuple[str, ...]) -> tuple[tuple[Gap, ...], bool]:
        """The gaps, and whether they cut off the devices listed later."""
        gaps = [gap for file in files if (gap := hip_code.file_gap(file, target, features, rules))]
        taken = (f for f in files if any(is_taken(b, target, features) for b in f.bundles))
        gaps = gaps or [Gap(file, "taken") for file in taken]
        cuts_off = any(
            (
                hip_code.bundle_status(bundle, target, features, rules) == "absent"
                or is_taken(bundle, target, features)
            )
            and rules.scan_stops_at_first_gap(
                bundle.format, hip_code.has_generic(bundle), own_unbundler
            )
            for gap in gaps
            for bundle in (gap.file.bundles if gap.file else ())
        )
        if tensile and not hip_code.tensile_covers(tensile, target, rules):
            gaps.append(Gap(None))
        return tuple(gaps), cuts_off

    judged = [gaps_of(device.target, device.features) for device in devices]
    all_or_nothing = (
        rules.loads_all_or_nothing
        or hip_code.loads_eagerly(env)
        or (own_unbundler and rules.own_unbundler_is_all_or_nothing)
    )
    is_cut_off = all_or_nothing and any(gap.file for gaps, _ in judged for gap in gaps)
    loaded = []
    for device, (gaps, cuts_off) in zip(devices, judged, strict=True):
        loaded.append(replace(device, loads=not gaps and not is_cut_off, gaps=gaps))
        is_cut_off = is_cut_off or cuts_off
    return tuple(loaded)


def _first_sramecc_where_mixed(devices: tuple[Device, ...]) -> dict[str, str]:
    """For each target that is listed with SRAM ECC both on and off, the sign that comes first."""
    signs: dict[str, list[str]] = {}
    for device in devices:
        signs.setdefault(device.target, []).extend(f for f in device.features if "sramecc" in f)
    return {target: seen[0] for target, seen in signs.items() if len(set(seen)) > 1}
