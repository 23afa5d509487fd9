"""Which of the listed devices get their GPU code. One device can make loading fail for another."""

import functools
from collections.abc import Mapping
from dataclasses import replace

from rocmdoctor.backends.hip.code import (
    bundle_status,
    file_gap,
    folder_in_use,
    has_generic,
    is_shared_by_sramecc,
    loads_eagerly,
    tensile_covers,
    uses_own_unbundler,
)
from rocmdoctor.backends.hip.rules import HipRules
from rocmdoctor.facts.outcomes import Device, Gap
from rocmdoctor.facts.program import Bundle, CodeFile, Program


def with_load_results(
    devices: tuple[Device, ...],
    files: list[CodeFile],
    program: Program,
    env: Mapping[str, str],
    rules: HipRules,
) -> tuple[Device, ...]:
    tensile = folder_in_use(program.rocblas, env)
    own_unbundler = uses_own_unbundler(env)

    first_sramecc = _first_sramecc_of_mixed_targets(devices)

    def goes_to_other_gpu(bundle: Bundle, target: str, features: tuple[str, ...]) -> bool:
        if target not in first_sramecc or not is_shared_by_sramecc(bundle, target):
            return False
        receiver = rules.sramecc_that_gets_shared_code(
            bundle.format, has_generic(bundle), own_unbundler, first_sramecc[target]
        )
        return receiver not in (None, *features)

    @functools.cache
    def gaps_of(target: str, features: tuple[str, ...]) -> tuple[tuple[Gap, ...], bool]:
        """The device's gaps, and whether they stop HIP from loading code for later devices."""
        gaps = [gap for file in files if (gap := file_gap(file, target, features, rules))]
        taken = (f for f in files if any(goes_to_other_gpu(b, target, features) for b in f.bundles))
        gaps = gaps or [Gap(file, "taken") for file in taken]
        blocks_later_devices = any(
            (
                bundle_status(bundle, target, features, rules) == "absent"
                or goes_to_other_gpu(bundle, target, features)
            )
            and rules.scan_stops_at_first_gap(bundle.format, has_generic(bundle), own_unbundler)
            for gap in gaps
            for bundle in (gap.file.bundles if gap.file else ())
        )
        if tensile and (target in tensile.incomplete or not tensile_covers(tensile, target, rules)):
            gaps.append(Gap(None))
        return tuple(gaps), blocks_later_devices

    results = [gaps_of(device.target, device.features) for device in devices]
    all_or_nothing = (
        rules.loads_all_or_nothing
        or loads_eagerly(env)
        or (own_unbundler and rules.own_unbundler_is_all_or_nothing)
    )
    is_blocked = all_or_nothing and any(gap.file for gaps, _ in results for gap in gaps)
    loaded = []
    for device, (gaps, blocks_later_devices) in zip(devices, results, strict=True):
        loaded.append(replace(device, loads=not gaps and not is_blocked, gaps=gaps))
        is_blocked = is_blocked or blocks_later_devices
    return tuple(loaded)


def _first_sramecc_of_mixed_targets(devices: tuple[Device, ...]) -> dict[str, str]:
    """For each target that is listed with SRAM ECC both on and off, the first setting."""
    settings: dict[str, list[str]] = {}
    for device in devices:
        settings.setdefault(device.target, []).extend(f for f in device.features if "sramecc" in f)
    return {target: seen[0] for target, seen in settings.items() if len(set(seen)) > 1}
