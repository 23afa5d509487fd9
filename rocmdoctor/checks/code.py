"""Whether the program and its libraries have code for each GPU that the runtime lists."""

from collections.abc import Iterator, Sequence

from rocmdoctor.checks.case import VULKAN_FIX, Case
from rocmdoctor.checks.remedies import without_plan
from rocmdoctor.finding import Finding, Severity, steps
from rocmdoctor.runtime import cuda
from rocmdoctor.runtime.hip_rules import SEGFAULT
from rocmdoctor.runtime.outcomes import Device, Gap
from rocmdoctor.runtime.overrides import soundness
from rocmdoctor.targets import UNKNOWN, chips, processor, target_order
from rocmdoctor.text import listing
from rocmdoctor.versions import version_text


def _own_gaps(case: Case, device: Device) -> list[Gap]:
    """Less those that another check explains: a wrong override, a lost folder, an old driver."""
    real = case.machine.gpus[device.gpu].target
    planned = case.plan.prediction.devices if case.plan else ()
    if real != device.target and (
        soundness(real, device.target).verdict == "unsafe"
        or (device.used and any(other.gpu == device.gpu for other in planned))
    ):
        return []
    tensile = case.program.rocblas if case.program else None
    folder_is_lost = bool(tensile and not tensile.targets)
    return [g for g in device.gaps if g.kind != "driver" and (g.file or not folder_is_lost)]


def missing_code(case: Case) -> Iterator[Finding]:
    gpus, devices = case.machine.gpus, case.prediction.devices
    lacking = [device for device in devices if _own_gaps(case, device)]
    discrete = [device for device in devices if not gpus[device.gpu].integrated]
    if case.awaits_card:
        return
    if culprits := [device for device in lacking if device in discrete or not discrete]:
        yield _mismatch(case, culprits)
    elif lacking and case.plan and case.plan.change_count:
        yield _igpu_in_the_way(case, lacking)
    elif lacking and case.plan and case.program and not case.program.skips_igpus:
        message = (
            f"There is no code for the integrated {case.label(d.gpu for d in lacking)}. "
            "That matters "
            "only to a program that uses every GPU, as llama.cpp did until May 2026."
        )
        yield Finding("igpu-selected", "info", message)
    elif case.prediction.error == SEGFAULT and not devices and case.rules.crashes_on_three_targets:
        message = "HIP 6.0 crashes when GPUs of three different targets are visible."
        yield Finding("gpu-crash", "error", message, fix=steps(*case.plan_fix()))
    elif discrete and devices[0].used and devices[0] not in discrete and case.plan_fix():
        message = (
            f"The integrated {case.label([devices[0].gpu])} is device 0, and may get the work."
        )
        yield Finding("igpu-selected", "warning", message, fix=steps(*case.plan_fix()))


def _consequence(case: Case) -> str:
    error = case.prediction.error
    if case.program and case.program.is_helper:
        return "It launches none itself, but this llama.cpp will fail to run a model."
    return f'It will stop with "{error}".' if case.prediction.outcome == "fails" else "It may fail."


def _mismatch(case: Case, devices: Sequence[Device]) -> Finding:
    gaps = [gap for device in devices for gap in _own_gaps(case, device)]
    spelt = (
        ":".join([d.target, *d.features]) if _only_features_differ(d) else d.target for d in devices
    )
    targets, first = listing(spelt), gaps[0]
    in_program = any(gap.file and gap.file.role != "blas" for gap in gaps)
    id = "binary-missing-arch" if in_program else "blas-missing-arch"
    owner = case.subject if in_program else "rocBLAS"
    message = f"{owner} has no code for {targets}."
    if case.rules.refuses_spirv:
        message += " This ROCm was built without the means to compile its SPIR-V."
    if first.kind == "partial":
        message = f"{owner} has code for {targets} in only some of its bundles."
    if case.plan and (switches := {cuda.ONLY_PTX, cuda.NO_PTX}.intersection(case.plan.unset)):
        message = f"{listing(sorted(switches))} rules out the code that {owner} has for {targets}."
    if first.kind == "taken":
        message = (
            f"The {devices[0].target} GPUs differ in SRAM ECC, and HIP gives the code that "
            f"{owner} has for them to only one kind."
        )
    if first.kind == "format":
        id = "toolchain-too-old"
        message = (
            f"HIP {version_text(case.rules.version)} is too old to load the GPU code in "
            f"{first.name}."
        )
    sentences = [message, _consequence(case) if case.named_program else ""]
    planned = {d.gpu: d.target for d in case.plan.prediction.devices} if case.plan else {}
    for real, claim in dict.fromkeys(
        (case.machine.gpus[d.gpu].target, planned.get(d.gpu)) for d in devices
    ):
        if claim and claim != real and soundness(real, claim).verdict == "safe":
            sentences.append(f"Code for {claim} will do: {soundness(real, claim).reason}.")
    stuck = [device.gpu for device in devices if device.gpu not in planned]
    if stuck and case.plan_fix():
        sentences.append(f"Hiding {case.label(stuck)} lets the rest work.")
    if first.kind == "format":
        fix: Sequence[str] = ["Use the ROCm that it was built with, or rebuild it with this one."]
    else:
        fix = case.plan_fix() or without_plan(case, stuck or [devices[0].gpu])
    severity: Severity = "error" if case.prediction.outcome == "fails" else "warning"
    holders: dict[str, list[str]] = {}
    for gap in gaps:
        holders.setdefault(_held_targets(case, gap), []).append(gap.name)
    evidence = tuple(f"In {listing(names)}: {held}" for held, names in holders.items())
    return Finding(id, severity, " ".join(filter(None, sentences)), evidence, steps(*fix))


def _only_features_differ(device: Device) -> bool:
    built = (target for gap in device.gaps if gap.file for target in gap.file.target_counts)
    return any(processor(target) == device.target and ":" in target for target in built)


def _held_targets(case: Case, gap: Gap) -> str:
    if gap.file is None:
        tensile = case.program.rocblas if case.program else None
        return " ".join(tensile.targets if tensile else ())
    counts, total = gap.file.target_counts, gap.file.bundle_count
    shown = (
        target if counts[target] == total else f"{target} (in {counts[target]} of {total})"
        for target in sorted(counts, key=target_order)
    )
    return " ".join(shown) or "nothing, for no .kpack archive is installed"


def _igpu_in_the_way(case: Case, devices: Sequence[Device]) -> Finding:
    label, fails = case.label(device.gpu for device in devices), case.prediction.outcome == "fails"
    cuts_off = any(not device.loads and not device.gaps for device in case.prediction.devices)
    effect = (
        "the runtime then loads none for the discrete GPU either"
        if cuts_off
        else "it may be given work"
    )
    message = f"There is no code for the integrated {label}, and {effect}."
    message += f" {_consequence(case)}" if fails and case.named_program else ""
    return Finding(
        "igpu-selected", "error" if fails else "warning", message, fix=steps(*case.plan_fix())
    )


def unknown_to_runtime(case: Case) -> Iterator[Finding]:
    """GPUs that the runtime drops without a word."""
    hip, gpus = case.hip, case.machine.gpus
    if not case.program or not case.program.hip or not case.concerns("amd"):
        return
    version = version_text(case.rules.version)
    if hip.fault == "gfx8":
        old = [agent.gpu for agent in hip.opened if agent.is_before_vega]
        message, advice = f"HIP {version} refuses {case.label(old)}.", "ROCm 6.4 still takes it."
        if len(old) < len(hip.opened):
            message += " While that card is there, even hidden, HIP finds no GPU at all."
            advice = "Use ROCm 6.4, or a container without that card's render node."
        yield Finding("gpu-unsupported", "error", message, fix=steps(advice, *VULKAN_FIX))
    dropped = [
        agent.gpu
        for agent in (() if hip.fault else hip.selected)
        if agent.claimed == agent.real != UNKNOWN
        and (agent not in hip.known or (agent in hip.passed and agent not in hip.listed))
    ]
    has_discrete = any(not gpus[agent.gpu].integrated for agent in hip.listed)
    aborts = case.rules.crashes_on_unknown_target and hip.passed != hip.listed
    dropped = [gpu for gpu in dropped if aborts or not (has_discrete and gpus[gpu].integrated)]
    if not dropped:
        return
    chip = chips().get(gpus[dropped[0]].target)
    is_old = bool(chip and (chip.last or "never" in (chip.rocr, chip.hip)))
    label = case.label(dropped)
    message = (
        f"HIP {version} {'does not support' if is_old else 'is too old to know'} {label}, and "
        f"{'aborts on it' if aborts else 'leaves it out'}."
    )
    fix_lines = case.plan_fix() or (VULKAN_FIX if is_old else without_plan(case, dropped))
    severity: Severity = "warning" if hip.listed and not aborts else "error"
    yield Finding(
        "gpu-unsupported" if is_old else "toolchain-too-old",
        severity,
        message,
        fix=steps(*fix_lines),
    )
