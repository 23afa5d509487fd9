"""Asks the planner which targets a bundle must keep, and which GPUs those will then serve."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from rocmdoctor.facts.machine import Gpu, Machine
from rocmdoctor.facts.program import Bundle, CodeFile, Program, TensileFolder
from rocmdoctor.runtime.hip_code import processors_for
from rocmdoctor.runtime.hip_rules import HipRules
from rocmdoctor.runtime.outcomes import Device
from rocmdoctor.runtime.overrides import soundness, substitutes
from rocmdoctor.runtime.planner import Plan, plan
from rocmdoctor.runtime.suitability import as_hardware
from rocmdoctor.targets import SPIRV, chips, processor, target_order

XNACK = "HSA_XNACK"
_SM_NUMBERS = range(30, 130)


@dataclass(frozen=True)
class Selection:
    """The targets that the GPUs will claim."""

    claims: frozenset[str]
    rules: HipRules

    def serves(self, built_for: str) -> bool:
        return any(self._runs(built_for, claim) for claim in self.claims)

    def choose(self, targets: Collection[str]) -> set[str]:
        """Of one bundle's targets, those to keep. SPIR-V stays only where it is needed."""
        kept: set[str] = set()
        for claim in self.claims:
            kept |= {target for target in targets if self._runs(target, claim)} or {SPIRV}
        return kept

    def _runs(self, built_for: str, claim: str) -> bool:
        return processor(built_for) in processors_for(claim, self.rules)


@dataclass(frozen=True)
class Row:
    """What the launcher does for one kind of AMD GPU."""

    target: str
    sramecc: bool
    claim: str
    soundness: str
    xnack: str = ""  # The value that HSA_XNACK must have, where only one works.


def folder_to_pack(folder: TensileFolder) -> TensileFolder:
    """The one in use, unless a variable points to one with nothing in it."""
    chosen = folder if folder.targets or folder.shared_index else folder.default or folder
    return replace(chosen, variable=None, default=None)


def as_packed(program: Program) -> Program:
    return replace(program, rocblas=program.rocblas and folder_to_pack(program.rocblas))


def served_gpus(machine: Machine, program: Program, allow_risky: bool) -> dict[int, str]:
    """The target that each GPU will claim. An iGPU counts where a filter asks for it."""
    filtered, bare = as_hardware(machine, with_filters=True), as_hardware(machine)
    plans = (plan(each, program, allow_risky=allow_risky) for each in (filtered, bare))
    return {device.gpu: device.target for found in plans for device in _working(found)}


def _working(found: Plan | None) -> list[Device]:
    devices = found.prediction.devices if found else ()
    return [device for device in devices if device.used and device.loads is not False]


def thinned(program: Program, selection: Selection) -> Program:
    def thin_bundle(bundle: Bundle) -> Bundle:
        kept = selection.choose([image.target for image in bundle.images])
        return replace(bundle, images=tuple(i for i in bundle.images if i.target in kept))

    def thin_file(file: CodeFile) -> CodeFile:
        return replace(file, bundles=tuple(map(thin_bundle, file.bundles)))

    tensile = program.rocblas
    if tensile:
        tensile = replace(tensile, targets=tuple(filter(selection.serves, tensile.targets)))
    code = (thin_file(file) if file.vendor == "amd" else file for file in program.code)
    return replace(program, code=tuple(code), rocblas=tensile)


def amd_table(
    program: Program, selection: Selection, made_for: Collection[str], allow_risky: bool
) -> Iterator[Row]:
    """The chips that it was made for, and any other that can safely run the same code."""
    program = thinned(program, selection)
    for target in sorted({*chips(), *made_for}, key=target_order):
        if not any(map(selection.serves, substitutes(target, allow_risky))):
            continue
        for sramecc in (False, True):
            gpus = (Gpu("amd", target, sramecc=sramecc),)
            plans = [
                plan(Machine(gpus, env), program, allow_risky=allow_risky)
                for env in ({}, {XNACK: "0"}, {XNACK: "1"})
            ]
            for device in _working(plans[0]):
                verdict = soundness(target, device.target).verdict
                xnack = next((p.set[XNACK] for p in plans if p and XNACK in p.set), "")
                if target in made_for or verdict in ("native", "safe"):
                    yield Row(target, sramecc, device.target, verdict, xnack)


def refused_nvidia_gpus(program: Program) -> list[int]:
    """The SM numbers that the program has no code for."""
    machines = {sm: Machine((Gpu("nvidia", f"sm_{sm}"),)) for sm in _SM_NUMBERS}
    return [sm for sm, machine in machines.items() if not _working(plan(machine, program))]
