"""The smallest change of the environment that makes a program work."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rocmdoctor.backends.interface import Backend, Env, PlanRequest
from rocmdoctor.backends.table import backends_in_use
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.outcomes import Plan, Rejection
from rocmdoctor.facts.program import Program, Repair
from rocmdoctor.runtime.predict import predict, predict_with


def plan(machine: Machine, program: Program | None, *, allow_risky: bool = False) -> Plan | None:
    """The plan, which has no changes if none are needed. None if no plan gets a GPU to work."""
    if program is None:
        return None
    if not (repair := best_repair(machine, program, allow_risky=allow_risky)):
        return _plan_for_loaded_files(machine, program, allow_risky)
    found = _plan_for_loaded_files(machine, program.after(repair.changes), allow_risky)
    return found and replace(found, changes=(*repair.changes, *found.changes))


def best_repair(machine: Machine, program: Program, *, allow_risky: bool = False) -> Repair | None:
    """The repair that gets a GPU to work, or else one that at least lets the program start.

    A program that already gets a GPU is left as it is, and so is one that is only a guess.
    """
    if not program.repairs or program.guessed_for or program.has_launcher:
        return None

    def gets_gpu(loaded: Program) -> bool:
        found = _plan_for_loaded_files(machine, loaded, allow_risky)
        return bool(found and found.prediction.devices)

    if gets_gpu(program):
        return None
    if working := next((each for each in program.repairs if gets_gpu(each.program)), None):
        return working
    return program.repairs[0] if any(library.fatal for library in program.missing) else None


def _plan_for_loaded_files(machine: Machine, program: Program, allow_risky: bool) -> Plan | None:
    for env in _candidates(_backends_to_plan(machine, program), machine, program, allow_risky):
        prediction = predict(machine, program, env)
        if prediction.outcome in ("gpu", "unknown"):
            return Plan.between(machine.env, env, prediction)
    return None


def rejected_options(
    machine: Machine, program: Program | None, *, allow_risky: bool = False
) -> list[Rejection]:
    if program is None:
        return []
    if repair := best_repair(machine, program, allow_risky=allow_risky):
        program = program.after(repair.changes)
    return [
        rejection
        for backend in backends_in_use(machine, program)
        for rejection in backend.rejected_options(_request(backend, machine, program, allow_risky))
    ]


def _backends_to_plan(machine: Machine, program: Program) -> list[Backend]:
    """The backends whose variables the plan may change.

    If the program already works, an unused backend is left out, unless it has an override.
    """
    backends = backends_in_use(machine, program)
    if len(backends) > 1 and (found := predict(machine, program)).outcome == "gpu":
        busy = {d.backend for d in found.devices if d.used or d.target != d.adapter.target}
        idle = {device.backend for device in found.devices} - busy
        return [backend for backend in backends if backend.name not in idle]
    return backends


def _candidates(
    backends: Sequence[Backend], machine: Machine, program: Program, allow_risky: bool
) -> Iterator[Env]:
    """Every combination of the backends' own candidates."""
    if not backends:
        yield machine.env
        return
    first, *others = backends
    for env in first.candidate_plans(_request(first, machine, program, allow_risky)):
        yield from _candidates(others, replace(machine, env=env), program, allow_risky)


def _request(
    backend: Backend, machine: Machine, program: Program, allow_risky: bool
) -> PlanRequest:
    predict_alone = functools.partial(predict_with, [backend], machine, program)
    is_only_backend = len(backends_in_use(machine, program)) == 1
    return PlanRequest(machine, program, predict_alone, allow_risky, is_only_backend)
