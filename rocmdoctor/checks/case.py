"""All that a check may look at, and the wording that several checks share."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

from rocmdoctor.facts.machine import Machine, Vendor
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import command
from rocmdoctor.runtime.hip import rules_for
from rocmdoctor.runtime.hip_devices import Enumeration, enumerate_hip, wanted_idle_cards
from rocmdoctor.runtime.hip_rules import HipRules
from rocmdoctor.runtime.outcomes import Plan, Prediction
from rocmdoctor.text import listing, shell_line

VULKAN_FIX = (
    "Vulkan is the way: it needs no ROCm. In a llama.cpp checkout:",
    command("rocmdoctor build --source . --backend vulkan"),
)


def gpu_label(machine: Machine, gpus: Iterable[int]) -> str:
    """Such as 'GPU 0 and 1 (gfx1031)'."""
    indices = list(gpus)
    targets = listing(machine.gpus[index].target for index in indices)
    numbers = listing(map(str, indices)) if len(indices) <= 4 else ""
    return f"GPU {numbers} ({targets})" if numbers else f"{len(indices)} GPUs ({targets})"


@dataclass(frozen=True)
class Case:
    machine: Machine
    program: Program | None
    prediction: Prediction
    plan: Plan | None
    allow_risky: bool = False

    @functools.cached_property
    def rules(self) -> HipRules:
        return rules_for(self.machine, self.program)

    @functools.cached_property
    def hip(self) -> Enumeration:
        return enumerate_hip(self.machine, self.machine.env, self.rules)

    @property
    def named_program(self) -> Program | None:
        """The user's own program, as opposed to the installed rocBLAS."""
        return self.program if self.program and self.program.kind != "installed" else None

    @property
    def subject(self) -> str:
        return self.named_program.name if self.named_program else "ROCm"

    @property
    def awaits_card(self) -> bool:
        """Only an iGPU is left because a card's driver is at fault, which is the one cause."""
        has_discrete = any(not gpu.integrated for gpu in self.machine.gpus)
        return not self.plan and not has_discrete and bool(wanted_idle_cards(self.machine))

    def hardware(self, vendor: Vendor) -> bool:
        machine = self.machine
        return bool(machine.gpus_of(vendor)) or any(c.vendor == vendor for c in machine.cards)

    def concerns(self, vendor: Vendor) -> bool:
        """Whether a fault on that vendor's side matters here."""
        if program := self.named_program:
            return vendor in program.vendors or any(m.vendor == vendor for m in program.missing)
        if vendor == "nvidia" or not self.hardware("nvidia"):
            return True
        # The iGPU of a machine with an NVIDIA card is seldom meant.
        return any(not gpu.integrated for gpu in self.machine.gpus_of("amd").values())

    def label(self, gpus: Iterable[int]) -> str:
        return gpu_label(self.machine, gpus)

    def plan_fix(self) -> tuple[str, ...]:
        """How to apply the plan; nothing where it changes nothing."""
        plan, program = self.plan, self.named_program
        if not plan or not plan.change_count:
            return ()
        is_started = self.program and (self.program.kind == "executable" or self.program.started_by)
        program = self.program if is_started else program
        called = [program.called or program.started_by or program.path] if program else []
        risky = ["--allow-risky"] * self.allow_risky
        if is_started:
            run = shell_line(["rocmdoctor", "run", *risky, "--", *called])
            return f"This {plan.describe()} for one launch. Add your arguments:", command(run)
        env = shell_line(["rocmdoctor", "env", *risky, *called])
        return f"This {plan.describe()} in the current shell:", command(f'eval "$({env})"')
