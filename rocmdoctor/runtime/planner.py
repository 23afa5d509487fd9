"""The least change of environment that makes a program work."""

from collections.abc import Iterator

from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.runtime import cuda, filters
from rocmdoctor.runtime.hip import rules_for
from rocmdoctor.runtime.hip_devices import enumerate_hip
from rocmdoctor.runtime.hip_planner import HipPlanner
from rocmdoctor.runtime.outcomes import Plan, Rejection
from rocmdoctor.runtime.overrides import soundness
from rocmdoctor.runtime.predict import meant_vendors, predict
from rocmdoctor.targets import chips, processor, target_order

__all__ = ["Plan", "plan", "rejected_options"]


def plan(machine: Machine, program: Program | None, *, allow_risky: bool = False) -> Plan | None:
    """Empty where all is well; None where no environment gets the program onto a GPU."""
    if program is None:
        return None
    for env in _environments(machine, program, allow_risky):
        prediction = predict(machine, program, env)
        if prediction.outcome in ("gpu", "unknown"):
            return Plan.between(machine.env, env, prediction)
    return None


def _environments(
    machine: Machine, program: Program, allow_risky: bool
) -> Iterator[dict[str, str]]:
    vendors, env = meant_vendors(machine, program), machine.env
    if "amd" in vendors and (program.rocblas or any(f.vendor == "amd" for f in program.code)):
        if found := HipPlanner(machine, program, allow_risky).best():
            yield found.apply(env)
        elif "nvidia" in vendors:
            yield {**env, filters.HIP: filters.HIDE_ALL}
        elif not predict(machine, program).devices:
            yield env  # Another back end may still find the GPU.
        return
    if "amd" in vendors and not program.guessed_for:
        # No code says which target it needs, but an unsound override suits none.
        agents = enumerate_hip(machine, env, rules_for(machine, program)).opened
        unsound = (a for a in agents if soundness(a.real, a.claimed or "").verdict == "unsafe")
        harmful = {agent.variable for agent in unsound}
        env = {name: value for name, value in env.items() if name not in harmful}
    yield env
    if vendors == ["nvidia"]:
        yield {k: v for k, v in env.items() if k not in (cuda.ONLY_PTX, cuda.NO_PTX)}
        yield from _without_failing_nvidia_gpus(machine, program)


def _without_failing_nvidia_gpus(machine: Machine, program: Program) -> Iterator[dict[str, str]]:
    env = machine.env
    by_number = filters.CUDA in env and not env[filters.CUDA].startswith("GPU-")
    if by_number and not cuda.order_is_known(machine, env):
        return  # Which GPUs the user's numbers mean is not known, so a new list might widen them.
    positions = {index: position for position, index in enumerate(machine.gpus_of("nvidia"))}
    working = [
        positions[device.gpu] for device in predict(machine, program).devices if device.loads
    ]
    if working:
        yield {**env, cuda.ORDER: "PCI_BUS_ID", filters.CUDA: ",".join(map(str, working))}


def rejected_options(
    machine: Machine, program: Program | None, *, allow_risky: bool = False
) -> list[Rejection]:
    """What the planner turned down, and why; also the overrides that would load but are unsound."""
    if program is None or "amd" not in meant_vendors(machine, program):
        return []
    planner = HipPlanner(machine, program, allow_risky)
    best = planner.best()
    rejected = list(planner.rejected)
    claims = {device.gpu: device.target for device in best.prediction.devices} if best else {}
    built = {processor(target) for file in program.code for target in file.targets} & set(chips())
    for real in dict.fromkeys(a.real for a in planner.wanted if claims.get(a.gpu) != a.real):
        for claim in sorted(built, key=target_order):
            if (grade := soundness(real, claim)).verdict == "unsafe":
                rejected.append(Rejection(f"{real} as {claim}", f"it is unsound: {grade.reason}"))
    for agent in planner.permitted:
        if agent not in planner.wanted and agent.gpu not in claims:
            reason = "a discrete GPU is never traded for an integrated one"
            rejected.append(Rejection(f"GPU {agent.gpu} ({agent.real})", reason))
    return rejected
