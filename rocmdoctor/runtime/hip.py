"""What the HIP runtime will do with a program."""

from collections.abc import Iterator, Mapping

from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.runtime import hip_code
from rocmdoctor.runtime.hip_devices import (
    Enumeration,
    enumerate_hip,
    features_of,
    sramecc_is_on,
    xnack_is_on,
)
from rocmdoctor.runtime.hip_loading import with_loading
from rocmdoctor.runtime.hip_rules import NO_DEVICE, NOT_RETRIEVED, SEGFAULT, HipRules
from rocmdoctor.runtime.outcomes import Device, Outcome, Prediction
from rocmdoctor.targets import SPIRV, UNKNOWN, chips


def rules_for(machine: Machine, program: Program | None) -> HipRules:
    return HipRules.of(program.hip if program else None, machine.host.system == "wsl")


def predict_hip(machine: Machine, program: Program | None, env: Mapping[str, str]) -> Prediction:
    """With no program, only the devices are predicted."""
    rules = rules_for(machine, program)
    found = enumerate_hip(machine, env, rules)
    doubts = tuple(_doubts(program, found, rules))
    if crash := _crash_at_start(found, rules) or _crash_on_unbundling(program, env, found, rules):
        return Prediction("fails", error=crash, doubts=doubts)
    if not found.listed:
        is_unsure = any(agent.real == UNKNOWN for agent in found.selected)
        return Prediction("unknown" if is_unsure else "cpu", error=NO_DEVICE, doubts=doubts)
    devices = _bare_devices(machine, program, env, found)
    files = hip_code.needed_files(program, env, rules) if program else []
    if not program or not (files or program.rocblas):
        return Prediction("unknown", devices, doubts=doubts)
    devices = with_loading(devices, files, program, env, rules)
    # These load every GPU's code at the start, whether or not the GPU is then used.
    all_matter = rules.aborts_at_start or hip_code.loads_eagerly(env)
    failing = [d for d in devices if not d.loads and (d.used or all_matter)]
    if not failing:
        return Prediction("gpu", devices, doubts=doubts)
    outcome: Outcome = "fails"
    only_igpus_fail = all(machine.gpus[device.gpu].integrated for device in failing)
    if program.skips_igpus is None and only_igpus_fail and any(d.loads for d in devices):
        outcome = "unknown"
        doubts += ("this llama.cpp may or may not be new enough to leave the iGPU unused",)
    return Prediction(outcome, devices, _error(failing[0], devices, env, rules), doubts)


def _crash_at_start(found: Enumeration, rules: HipRules) -> str | None:
    has_zero = any(agent.claimed == "gfx000" for agent in found.selected)
    if rules.is_debians and (found.fault == "filter" or has_zero):
        return "Aborted"
    if rules.crashes_on_unknown_target and found.passed != found.listed:
        return "Aborted"
    if found.listed and any(rules.image_layout_fails(*agent.majors) for agent in found.known):
        return "Aborted" if rules.is_debians else SEGFAULT
    is_varied = len({agent.claimed for agent in found.listed}) >= 3
    return SEGFAULT if rules.crashes_on_three_targets and is_varied else None


def _crash_on_unbundling(
    program: Program | None, env: Mapping[str, str], found: Enumeration, rules: HipRules
) -> str | None:
    if not (program and found.listed and hip_code.uses_own_unbundler(env)):
        return None
    bundles = (b for file in hip_code.needed_files(program, env, rules) for b in file.bundles)
    is_packed = any(bundle.format != "plain" for bundle in bundles)
    return SEGFAULT if is_packed and rules.own_unbundler_takes_only_plain else None


def _bare_devices(
    machine: Machine, program: Program | None, env: Mapping[str, str], found: Enumeration
) -> tuple[Device, ...]:
    xnack = xnack_is_on(machine, env, found.opened)
    has_discrete = any(not machine.gpus[agent.gpu].integrated for agent in found.listed)
    devices = []
    for position, agent in enumerate(found.listed):
        gpu, target = machine.gpus[agent.gpu], agent.claimed or agent.real
        used = not gpu.integrated or _uses_igpu(program, position, has_discrete)
        features = features_of(target, sramecc_is_on(gpu, env, rules_for(machine, program)), xnack)
        devices.append(Device(agent.gpu, target, None, used, features))
    return tuple(devices)


def _uses_igpu(program: Program | None, position: int, has_discrete: bool) -> bool:
    if not has_discrete:
        return True
    if program and program.uses_ggml:
        return not program.skips_igpus  # Older releases spread the model over every device.
    return position == 0  # Other programs take device 0 unless told otherwise.


def _error(
    failing: Device, devices: tuple[Device, ...], env: Mapping[str, str], rules: HipRules
) -> str:
    gap = failing.gaps[0] if failing.gaps else None
    if gap and gap.file is None:
        return "rocBLAS error: Cannot read TensileLibrary.dat"
    if gap and gap.file and gap.kind == "format":
        unpacks = all(rules.unpacks(bundle.format) for bundle in gap.file.bundles)
        return rules.unloadable_code_error if unpacks else SEGFAULT
    if hip_code.loads_eagerly(env) and not rules.aborts_at_start:
        return NOT_RETRIEVED
    return rules.missing_code_error(not devices[0].loads)


def _doubts(program: Program | None, found: Enumeration, rules: HipRules) -> Iterator[str]:
    if program and found.opened and rules.doubt:
        yield rules.doubt
    for target in dict.fromkeys(agent.real for agent in found.selected):
        if target not in chips() or chips()[target].rocr == "unconfirmed":
            yield f"which runtimes know {target} is not on record"
    if not program or not found.listed:
        return
    if rules.version >= (7, 0) and any(agent.is_before_vega for agent in found.opened):
        yield "a card older than Vega failed every GPU until some time after HIP 7.13"
    bundles = [bundle for file in program.code for bundle in file.bundles]
    claims = {agent.claimed for agent in found.listed}
    if not rules.refuses_spirv and any(SPIRV in file.target_counts for file in program.code):
        yield "SPIR-V is compiled when it is loaded, which can fail"
    if program.uses_ggml and any(map(hip_code.has_generic, bundles)):
        yield "llama.cpp picks kernels by the exact target, which generic code may not match"
    if len(claims) > 1 and any(bundle.format == "kpack" for bundle in bundles):
        yield "kpack may hand one target's code to every GPU"
    if program.rocblas and program.rocblas.shared_index and not program.rocblas.targets:
        yield "the Tensile index does not name its targets"
    if rules.family_fallback and not rules.hsa_release:  # Debian 13's own pair was run.
        yield "Debian's HIP 5.7 runs a sibling's code, which a derived package may not do"
