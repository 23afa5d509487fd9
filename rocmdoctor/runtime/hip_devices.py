"""Which GPUs HIP lists, in what order, and as what. Each stage renumbers its survivors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from rocmdoctor.facts.machine import Gpu, Machine, PciCard
from rocmdoctor.runtime import filters
from rocmdoctor.runtime.hip_rules import HipRules
from rocmdoctor.runtime.overrides import OVERRIDE, overrides_in, parse_override
from rocmdoctor.targets import chips, is_integrated, version_of_target

_XNACK_BY_DEFAULT = {"gfx902", "gfx904", "gfx909", "gfx90c"}
_XNACK_ON_REQUEST = {"gfx90a", "gfx940", "gfx941", "gfx942", "gfx950"}


@dataclass(frozen=True)
class Agent:
    gpu: int
    node: int  # The N of HSA_OVERRIDE_GFX_VERSION_N.
    real: str
    variable: str | None  # The override that applies to it.
    claimed: str | None  # None where that override is malformed.

    @property
    def majors(self) -> tuple[int, int]:
        """Of the real target, and of the claimed one."""
        return _major(self.real), _major(self.claimed or self.real)

    @property
    def is_before_vega(self) -> bool:
        return _major(self.real) in (7, 8)


@dataclass(frozen=True)
class Enumeration:
    opened: tuple[Agent, ...] = ()  # Every GPU whose render node opens.
    selected: tuple[Agent, ...] = ()  # After ROCR_VISIBLE_DEVICES.
    known: tuple[Agent, ...] = ()  # What rocminfo lists, and HIP_VISIBLE_DEVICES indexes.
    passed: tuple[Agent, ...] = ()  # After HIP_VISIBLE_DEVICES.
    listed: tuple[Agent, ...] = ()
    fault: Literal["access", "override", "filter", "gfx8"] | None = None  # Fails every GPU.


def enumerate_hip(machine: Machine, env: Mapping[str, str], rules: HipRules) -> Enumeration:
    gpus, host = machine.gpus_of("amd"), machine.host
    access = {index: gpu.render.access if gpu.render else "ok" for index, gpu in gpus.items()}
    kfd_is_shut = host.system == "linux" and host.kfd is not None and host.kfd.access != "ok"
    if kfd_is_shut or "denied" in access.values():
        return Enumeration(fault="access")
    usable = (index for index in gpus if access[index] == "ok")
    opened = tuple(
        _agent(machine, index, gpus[index].cpu_nodes_before + position, env, rules)
        for position, index in enumerate(usable)
    )

    def uuids(agents: tuple[Agent, ...]) -> list[str | None]:
        return [gpus[agent.gpu].uuid for agent in agents]

    selected = opened
    if filters.ROCR in env and host.system != "windows":
        positions = filters.rocr_selection(env[filters.ROCR], uuids(opened))
        if positions is None:
            return Enumeration(opened, fault="filter")
        selected = tuple(opened[position] for position in positions)
    if any(agent.claimed is None for agent in opened):
        return Enumeration(opened, selected, fault="override")
    if rules.fails_beside_gfx8 and any(agent.is_before_vega for agent in opened):
        return Enumeration(opened, selected, fault="gfx8")
    passed = known = tuple(
        a for a in selected if rules.hsa_knows(a.claimed or "", is_real=a.claimed == a.real)
    )
    if hip_filter := filters.hip_filter(env, rules):
        positions = filters.hip_selection(hip_filter[1], uuids(known), rules)
        passed = tuple(known[position] for position in positions)
    listed = tuple(agent for agent in passed if rules.hip_knows(agent.claimed or ""))
    return Enumeration(opened, selected, known, passed, listed)


def permitted_agents(machine: Machine, rules: HipRules) -> tuple[Agent, ...]:
    """The GPUs that the user's filters let through, in the user's order."""
    env = machine.env
    found, hip_filter = enumerate_hip(machine, env, rules), filters.hip_filter(env, rules)
    if not hip_filter or found.passed:
        return found.passed if hip_filter else found.selected
    # An override may have left nothing to index; the filter then means what it would without.
    overrides = overrides_in(env)
    plain = enumerate_hip(machine, {k: v for k, v in env.items() if k not in overrides}, rules)
    indexed = plain.known or plain.selected
    uuids = [machine.gpus[agent.gpu].uuid for agent in indexed]
    return tuple(indexed[at] for at in filters.hip_selection(hip_filter[1], uuids, rules))


def is_before_rocm(card: PciCard) -> bool:
    chip = chips().get(card.target or "")
    return "never" in (chip.rocr, chip.hip) if chip else card.driver == "radeon"


def wanted_idle_cards(machine: Machine) -> list[PciCard]:
    """Discrete cards that lack only a driver; not those kept for a virtual machine."""
    return [
        card
        for card in machine.idle_amd_cards
        if not (
            is_integrated(card.target or "") or is_before_rocm(card) or card.driver == "vfio-pci"
        )
    ]


def _major(target: str) -> int:
    return (version_of_target(target) or (0,))[0]


def _agent(
    machine: Machine, index: int, node: int, env: Mapping[str, str], rules: HipRules
) -> Agent:
    real = machine.gpus[index].target
    names = [f"{OVERRIDE}_{node}"] * rules.has_per_node_override + [OVERRIDE]
    variable = next((name for name in names if name in env), None)
    if variable is None or machine.host.system == "windows":
        return Agent(index, node, real, None, real)
    claimed = parse_override(env[variable])
    if claimed == "gfx000" and rules.ignores_zero_override:
        claimed = real
    return Agent(index, node, real, variable, claimed)


def xnack_is_on(machine: Machine, env: Mapping[str, str], opened: tuple[Agent, ...]) -> bool:
    """One mode for the whole process, which every GPU that it can open must allow."""
    targets = {agent.real for agent in opened if _major(agent.real) >= 9}
    by_default = _XNACK_BY_DEFAULT if machine.host.amdgpu_noretry != 1 else set()
    if machine.host.amdgpu_noretry == 0:
        by_default = {target for target in targets if _major(target) == 9}
    allowed = by_default | _XNACK_ON_REQUEST if env.get("HSA_XNACK") == "1" else by_default
    return env.get("HSA_XNACK") != "0" and targets <= allowed


def sramecc_is_on(gpu: Gpu, env: Mapping[str, str], rules: HipRules) -> bool:
    forced = env.get("HSA_ENABLE_SRAMECC") if rules.can_force_sramecc else None
    return forced == "1" if forced in ("0", "1") else gpu.sramecc


def features_of(claimed: str, has_ecc: bool, xnack: bool) -> tuple[str, ...]:
    """A feature has a sign exactly where the claimed target has that feature."""
    is_on = {"sramecc": has_ecc, "xnack": xnack}
    names = chips()[claimed].features if claimed in chips() else ()
    return tuple(name + "-+"[is_on.get(name, False)] for name in names)
