"""Chooses the back end and the targets, from what was asked and the machines to be served."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rocmdoctor.checks.verdict import assess
from rocmdoctor.errors import DoctorError, InputError
from rocmdoctor.facts.machine import Machine, Vendor
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import Finding, steps
from rocmdoctor.runtime.build_targets import targets_to_build
from rocmdoctor.targets import parse_targets, processor, target_order
from rocmdoctor.text import listing

Backend = Literal["hip", "cuda", "vulkan", "cpu"]

VENDORS: dict[Backend, Vendor] = {"hip": "amd", "cuda": "nvidia"}
BACKEND_NAMES: dict[Backend, str] = {"hip": "HIP", "cuda": "CUDA", "vulkan": "Vulkan", "cpu": "CPU"}

_WAYS = steps(
    "--target gfx1100 (or sm_86, or a list) for GPUs that you name,",
    "--from SNAPSHOT for machines where 'rocmdoctor snapshot' was run,",
    "--backend vulkan or cpu, which need no target.",
)
_CHOICES = steps("Add one of these to say what the build is for:", _WAYS)


def is_reachable(machine: Machine, vendor: Vendor) -> bool:
    """A container, such as a Docker build, sees its host's GPUs in sysfs without having them."""
    gpus, kfd = machine.gpus_of(vendor).values(), machine.host.kfd
    if vendor == "nvidia" or not kfd or not machine.host.has_topology:
        return bool(gpus)
    absent = ("missing", "blocked")
    passed = any(not gpu.render or gpu.render.access not in absent for gpu in gpus)
    return passed and kfd.access not in absent


@dataclass(frozen=True)
class Site:
    """A machine that a build may be for, with the rocBLAS installed on it."""

    machine: Machine
    installed: Program | None
    allow_risky: bool = False

    def targets(self, backend: Backend) -> tuple[str, ...]:
        if backend not in VENDORS:
            return ()
        return targets_to_build(
            self.machine, self.installed, VENDORS[backend], allow_risky=self.allow_risky
        )

    def faults(self) -> list[Finding]:
        """Why its GPUs cannot be used."""
        findings = assess(self.machine, None, allow_risky=self.allow_risky).findings
        return [f for f in findings if f.severity != "info" and f.id != "no-gpu"]


@dataclass(frozen=True)
class Selection:
    backend: Backend
    targets: tuple[str, ...] = ()
    for_others: bool = False  # It must run on other machines than this one.
    notes: tuple[Finding, ...] = ()

    def __str__(self) -> str:
        if self.targets:
            return f"{listing(self.targets)} ({BACKEND_NAMES[self.backend]})"
        return "the CPU" if self.backend == "cpu" else BACKEND_NAMES[self.backend]


def select(
    target: str, backend: Backend | None, here: Site, others: Sequence[Site], *, may_guess: bool
) -> Selection:
    """`may_guess` is for a build of seconds, where a choice that was not meant costs nothing."""
    typed = target.strip().lower()
    if typed != "auto":
        return _named(typed, backend, here, others)
    if backend == "cpu":
        return Selection("cpu", (), bool(others))
    if backend == "vulkan":
        return Selection(
            "vulkan", (), bool(others) or not (here.machine.gpus or here.machine.cards)
        )
    usable = {
        each: targets
        for each, vendor in VENDORS.items()
        if backend in (None, each) and (others or is_reachable(here.machine, vendor))
        if (targets := _merged([t for site in others or [here] for t in site.targets(each)]))
    }
    if not usable:
        return _without_gpu(backend, here, others, may_guess=may_guess)
    chosen, notes = next(iter(usable)), []
    if len(usable) > 1:
        if not may_guess:
            both = " and ".join(str(Selection(*pair)) for pair in usable.items())
            fix = steps(
                "Add --backend hip or --backend cuda.",
                "Or add one of these to say what the build is for:",
                _WAYS,
            )
            raise DoctorError(f"There are GPUs of both vendors: {both}.", fix=fix)
        if others or not all(gpu.integrated for gpu in here.machine.gpus_of("amd").values()):
            chosen, other = "hip", "cuda"
        else:
            chosen, other = "cuda", "hip"
        message = f"There are GPUs of both vendors, and this build is for {BACKEND_NAMES[chosen]}."
        notes = [Finding("not-checked", "info", message, fix=f"Build with --backend {other} too.")]
    if unserved := sum(not site.targets(chosen) for site in others):
        message = f"{unserved} of the {len(others)} machines cannot use a GPU with this build."
        notes.append(Finding("no-gpu", "warning", message, fix="See why with check --from."))
    return Selection(chosen, usable[chosen], bool(others), tuple(notes))


def _merged(targets: list[str]) -> tuple[str, ...]:
    return tuple(sorted(set(targets), key=target_order))


def _named(typed: str, backend: Backend | None, here: Site, others: Sequence[Site]) -> Selection:
    targets = () if typed == "cpu" else parse_targets(typed)
    kinds: set[Backend] = {"cuda" if t.startswith(("sm_", "compute_")) else "hip" for t in targets}
    if len(kinds) > 1:
        raise InputError(
            f"One build cannot serve {listing(targets)}: they are of two vendors.",
            fix="Build once for each vendor.",
        )
    implied = kinds.pop() if kinds else "cpu"
    if backend not in (None, implied):
        raise InputError(
            f"--target {typed} is for the {implied} back end, not for {backend}.",
            fix="Leave out one of --target and --backend.",
        )
    if targets and others:
        raise InputError("--target and --from both choose the targets.", fix="Use one of them.")
    local = {*here.targets(implied), *(gpu.target for gpu in here.machine.gpus)}
    foreign = any(processor(target) not in local for target in targets)
    return Selection(implied, targets, foreign or bool(others))


def _without_gpu(
    backend: Backend | None, here: Site, others: Sequence[Site], *, may_guess: bool
) -> Selection:
    kind = f"GPU for {BACKEND_NAMES[backend]}" if backend else "GPU"
    if others:
        raise DoctorError(f"No snapshot shows a usable {kind}.", id="no-gpu", fix=_CHOICES)
    machine = here.machine
    present = {device.vendor for device in machine.gpus} | {card.vendor for card in machine.cards}
    faults = here.faults() if present and (not backend or VENDORS[backend] in present) else []
    if may_guess and not backend and not faults:
        return Selection("cpu")
    if faults:
        cause = faults[0]
        raise DoctorError(
            f"There is no usable {kind} to build for. {cause.message}",
            id=cause.id,
            evidence=cause.evidence,
            fix=f"{cause.fix}\n{_CHOICES}".strip(),
        )
    raise DoctorError(f"There is no usable {kind} here to build for.", id="no-gpu", fix=_CHOICES)
