"""Whether a plan changes which GPUs a llama.cpp command line names."""

import re
from collections.abc import Sequence

from rocmdoctor.checks.verdict import Verdict
from rocmdoctor.facts.llama_args import DEVICE, MAIN_GPU, TENSOR_SPLIT, LlamaArgs
from rocmdoctor.runtime.hip import rules_for
from rocmdoctor.runtime.hip_devices import permitted_agents
from rocmdoctor.runtime.outcomes import Device

_DEVICE_NAME = re.compile(r"(ROCm|CUDA)([0-9]{1,4})")


def corrected_arguments(verdict: Verdict, args: LlamaArgs) -> tuple[str, ...] | None:
    """The arguments that mean the same GPUs under the plan; None where they already do."""
    if not verdict.plan or not verdict.program:
        return None
    after, gpus = verdict.plan.prediction.devices, verdict.machine.gpus
    before = [device.gpu for device in verdict.prediction.devices] or [
        agent.gpu
        for agent in permitted_agents(verdict.machine, rules_for(verdict.machine, verdict.program))
    ]
    if before == [device.gpu for device in after]:
        return None
    if (devices := args.devices) is not None:  # The other two then count within this list.
        names = (_renamed(name, before, after, verdict) for name in devices.split(","))
        renamed = ",".join(filter(None, names))
        return None if renamed == devices else args.replaced(DEVICE, renamed).words
    used_after = [device.gpu for device in after if device.used]
    used_before = [
        gpu for gpu in before if not (verdict.program.skips_igpus and gpus[gpu].integrated)
    ]

    def counted(highest: int) -> Sequence[int]:
        """llama.cpp counts the GPUs it uses; a number past those can only mean the runtime's."""
        return used_before if highest < len(used_before) else before

    corrected = args
    main = args.value(*MAIN_GPU, variable="LLAMA_ARG_MAIN_GPU") or ""
    if re.fullmatch(r"[0-9]{1,4}", main) and int(main) < len(before):
        meant = counted(int(main))[int(main)]
        if used_after[int(main) : int(main) + 1] != [meant]:
            number = str(used_after.index(meant)) if meant in used_after else ""
            corrected = corrected.replaced(MAIN_GPU, number)
    if split := args.value(*TENSOR_SPLIT, variable="LLAMA_ARG_TENSOR_SPLIT"):
        shares = re.split(r"[,/]+", split)
        meant_shares = _shares(counted(len(shares) - 1), shares)
        if _shares(used_after, shares) != meant_shares:
            kept = [meant_shares.get(gpu, "0") for gpu in used_after]
            separator = "/" if "/" in split else ","
            corrected = corrected.replaced(
                TENSOR_SPLIT, separator.join(kept) * (set(kept) != {"0"})
            )
    return None if corrected is args else corrected.words


def _shares(gpus: Sequence[int], shares: Sequence[str]) -> dict[int, str]:
    return {gpu: share for gpu, share in zip(gpus, shares, strict=False) if share.strip("0. ")}


def _renamed(name: str, before: Sequence[int], after: Sequence[Device], verdict: Verdict) -> str:
    """Empty where the plan hides that GPU."""
    found = _DEVICE_NAME.fullmatch(name)
    if not found:
        return name
    vendor, gpus = "amd" if found[1] == "ROCm" else "nvidia", verdict.machine.gpus
    old = [gpu for gpu in before if gpus[gpu].vendor == vendor]
    new = [device.gpu for device in after if gpus[device.gpu].vendor == vendor]
    if int(found[2]) >= len(old):
        return name
    meant = old[int(found[2])]
    return f"{found[1]}{new.index(meant)}" if meant in new else ""
