"""Tries environments against the predictor, and keeps the best that the override policy allows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.runtime import filters, hip_code
from rocmdoctor.runtime.hip import predict_hip, rules_for
from rocmdoctor.runtime.hip_devices import (
    Agent,
    Enumeration,
    enumerate_hip,
    permitted_agents,
    wanted_idle_cards,
)
from rocmdoctor.runtime.outcomes import Device, Plan, Prediction, Rejection
from rocmdoctor.runtime.overrides import (
    OVERRIDE,
    overrides_in,
    parse_override,
    soundness,
    substitutes,
)
from rocmdoctor.targets import override_value
from rocmdoctor.text import listing

Env = dict[str, str]


@dataclass(frozen=True, order=True)
class _Merit:
    """Lower is better, field by field."""

    gpus_lost: int
    igpu_comes_first: bool
    needless_overrides: int
    worst_soundness: int


@dataclass(frozen=True, order=True)
class _Candidate:
    merit: _Merit
    hidden_gpus_misnamed: int
    memory_lost: int
    changes: int
    plan: Plan = field(compare=False)


def _without(env: Mapping[str, str], *names: str) -> Env:
    return {name: value for name, value in env.items() if name not in names}


class HipPlanner:
    def __init__(self, machine: Machine, program: Program, allow_risky: bool) -> None:
        self.machine, self.program, self.allow_risky = machine, program, allow_risky
        self.rules = rules_for(machine, program)
        self.rejected: dict[Rejection, None] = {}
        self.own_overrides = overrides_in(machine.env)
        self.as_found = self._enumerate(machine.env)
        self.permitted = permitted_agents(machine, self.rules)
        discrete = [agent for agent in self.permitted if not self._is_igpu(agent.gpu)]
        self.is_filtered = filters.ROCR in machine.env or bool(
            filters.hip_filter(machine.env, self.rules)
        )
        # A card whose driver is at fault is not replaced by the iGPU either.
        awaits_card = bool(wanted_idle_cards(machine)) and not self.is_filtered
        self.wanted = discrete if discrete or awaits_card else self.permitted

    def best(self) -> Plan | None:
        env = self.machine.env
        options = self._options(env)
        as_found = self._judge(env, options, as_found=True)
        best = min(self._candidates(env, options), default=None)
        for variant in self._variants():
            if best is None or best.merit.gpus_lost:
                rival = min(self._candidates(variant, self._options(variant)), default=None)
                if rival and (best is None or rival.merit.gpus_lost < best.merit.gpus_lost):
                    best = rival
        if as_found and (best is None or as_found.merit <= best.merit):
            return as_found.plan
        return best.plan if best else None

    def _enumerate(self, env: Mapping[str, str]) -> Enumeration:
        return enumerate_hip(self.machine, env, self.rules)

    def _is_igpu(self, gpu: int) -> bool:
        return self.machine.gpus[gpu].integrated

    def _reject(self, option: str, reason: str) -> None:
        self.rejected[Rejection(option, reason)] = None

    def _variants(self) -> Iterator[Env]:
        """Other changes, tried only where overrides and filters are not enough."""
        env = self.machine.env
        if self.program.rocblas and self.program.rocblas.variable in env:
            yield _without(env, self.program.rocblas.variable or "")
        targets = (target for file in self.program.code for target in file.target_counts)
        if any("xnack" in target for target in targets):
            yield {**env, "HSA_XNACK": "0"}
            yield {**env, "HSA_XNACK": "1"}
        if len({self.machine.gpus[agent.gpu].sramecc for agent in self.permitted}) > 1:
            # LLVM makes the same code for "on" as for "either", so it is right where ECC is off.
            yield {**env, "HSA_ENABLE_SRAMECC": "1"}
        for name in (
            "HSA_ENABLE_SRAMECC",
            "HIP_ENABLE_DEFERRED_LOADING",
            "HIP_USE_RUNTIME_UNBUNDLER",
        ):
            if name in env:
                yield _without(env, name)

    def _options(self, env: Env) -> dict[int, list[str]]:
        """For each GPU, the targets that it can soundly claim and that work, best first."""
        bare = _without(env, *self.own_overrides, filters.HIP, filters.CUDA)
        positions = {agent.gpu: position for position, agent in enumerate(self.as_found.opened)}
        by_kind: dict[tuple[str, bool, str | None], list[str]] = {}
        options = {}
        for agent in self.permitted:
            kind = (agent.real, self.machine.gpus[agent.gpu].sramecc, agent.claimed)
            if kind not in by_kind:
                alone = {**bare, filters.ROCR: str(positions[agent.gpu])}
                if self.machine.host.system == "windows":
                    alone[filters.HIP] = alone.pop(filters.ROCR)
                by_kind[kind] = [c for c in self._claims(agent) if self._works(alone, agent, c)]
            options[agent.gpu] = by_kind[kind]
        return options

    def _claims(self, agent: Agent) -> Iterator[str]:
        if self.machine.host.system == "windows":  # The override has no effect there.
            yield agent.real
            return
        for claim in substitutes(agent.real, allow_risky=True):
            grade = soundness(agent.real, claim)
            # Whoever set a risky override has accepted the risk.
            if grade.verdict != "risky" or self.allow_risky or claim == agent.claimed:
                yield claim
            else:
                self._reject(f"{agent.real} as {claim}", f"it needs --allow-risky: {grade.reason}")

    def _works(self, alone: Env, agent: Agent, claim: str) -> bool:
        is_native = claim == agent.real
        env = alone if is_native else {**alone, OVERRIDE: override_value(claim)}
        devices = predict_hip(self.machine, self.program, env).devices
        option = f"{agent.real} as {'itself' if is_native else claim}"
        if not devices:
            self._reject(option, "the runtime would not list it")
            return False
        lacking = [gap.name for gap in devices[0].gaps]
        if not is_native:
            lacking += self._linked_libraries_lacking(devices[0])
        if lacking:
            self._reject(option, f"there is no code for it in {listing(lacking)}")
        return bool(devices[0].loads) and not lacking

    def _linked_libraries_lacking(self, device: Device) -> list[str]:
        """An override must be covered even by libraries that may never be called."""
        return [
            file.name
            for file in self.program.code
            if file.vendor == "amd"
            and not file.name.startswith(hip_code.OPTIONAL_LIBRARIES)
            and hip_code.file_gap(file, device.target, device.features, self.rules)
        ]

    def _override_sets(self, options: dict[int, list[str]]) -> Iterator[Env]:
        yield self.own_overrides
        well_formed = {k: v for k, v in self.own_overrides.items() if parse_override(v)}
        if well_formed and self.program.guessed_for:
            yield well_formed  # The user knows what is really being run; a guess does not.
            return
        yield {}
        workable = [agent for agent in self.wanted if options[agent.gpu]]
        claims = (c for agent in workable for c in options[agent.gpu] if c != agent.real)
        for claim in dict.fromkeys(claims):
            yield {OVERRIDE: override_value(claim)}
        if self.rules.has_per_node_override:
            yield {
                f"{OVERRIDE}_{agent.node}": override_value(options[agent.gpu][0])
                for agent in workable
                if options[agent.gpu][0] != agent.real
            }

    def _candidates(self, base: Env, options: dict[int, list[str]]) -> Iterator[_Candidate]:
        for overrides in self._override_sets(options):
            env = _without(base, *self.own_overrides) | overrides
            known = {agent.gpu: (at, agent) for at, agent in enumerate(self._enumerate(env).known)}
            working = [
                known[agent.gpu]
                for agent in self.wanted
                if agent.gpu in known and known[agent.gpu][1].claimed in options[agent.gpu]
            ]
            if self.rules.crashes_on_three_targets:
                two = list(dict.fromkeys(agent.claimed for _, agent in working))[:2]
                working = [(at, agent) for at, agent in working if agent.claimed in two]
            judged = (self._judge(each, options) for each in self._narrowings(env, working))
            if working and (first := next(filter(None, judged), None)):
                yield first

    def _narrowings(self, env: Env, working: list[tuple[int, Agent]]) -> Iterator[Env]:
        """No new filter; then HIP's; then ROCr's, which hides a GPU from start-up too."""
        yield env
        yield {**env, filters.HIP: ",".join(str(at) for at, _ in working)}
        opened = [agent.gpu for agent in self.as_found.opened]
        rocr = {**env, filters.ROCR: ",".join(str(opened.index(a.gpu)) for _, a in working)}
        yield rocr
        yield {**rocr, filters.HIP: ",".join(map(str, range(len(working))))}

    def _judge(
        self, env: Env, options: dict[int, list[str]], *, as_found: bool = False
    ) -> _Candidate | None:
        prediction = predict_hip(self.machine, self.program, env)
        if not self._is_acceptable(prediction, options, as_found):
            return None
        gpus, listed = self.machine.gpus, {device.gpu for device in prediction.devices}
        used = [device for device in prediction.devices if device.used]
        lost = [agent.gpu for agent in self.wanted if agent.gpu not in listed]

        merit = _Merit(
            len(lost),
            not self.is_filtered and used[0].gpu not in {agent.gpu for agent in self.wanted},
            sum(
                gpus[d.gpu].target in options[d.gpu] and gpus[d.gpu].target != d.target
                for d in used
            ),
            max(soundness(gpus[device.gpu].target, device.target).rank for device in used),
        )
        hidden = (agent for agent in self._enumerate(env).opened if agent.gpu not in listed)
        misnamed = sum(
            soundness(a.real, a.claimed or "").verdict not in ("native", "safe") for a in hidden
        )
        plan = Plan.between(self.machine.env, env, prediction)
        memory_lost = sum(gpus[gpu].vram_bytes or 0 for gpu in lost)
        return _Candidate(merit, misnamed, memory_lost, plan.change_count, plan)

    def _is_acceptable(
        self, prediction: Prediction, options: dict[int, list[str]], as_found: bool
    ) -> bool:
        wanted = {agent.gpu for agent in self.wanted}
        for device in prediction.devices:
            if device.gpu not in options:
                return False  # It would widen what the user's filter lets through.
            is_idle = not device.used and not self.program.guessed_for
            is_native = device.target == self.machine.gpus[device.gpu].target
            # What works is left alone, but a plan that changes anything hides GPUs without code.
            if device.target not in options[device.gpu] and not (
                as_found and is_idle and is_native
            ):
                return False
            if device.gpu not in wanted and not is_idle and not as_found:
                return False
        return prediction.outcome == "gpu"
