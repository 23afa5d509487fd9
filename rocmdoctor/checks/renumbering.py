"""Which GPUs a llama.cpp command line names, and what they are called under a plan."""

import re
from collections.abc import Sequence

from rocmdoctor.checks.verdict import Verdict
from rocmdoctor.facts.llama_args import DEVICE, MAIN_GPU, TENSOR_SPLIT, LlamaArgs
from rocmdoctor.runtime.hip import rules_for
from rocmdoctor.runtime.hip_devices import permitted_agents
from rocmdoctor.runtime.outcomes import Plan

DEVICE_NAME = re.compile(r"\b(ROCm|CUDA)([0-9]{1,4})\b", re.IGNORECASE)
_OTHERS_THAT_NAME = (
    *("-devd", "--device-draft", "--spec-draft-device"),
    *("-ot", "--override-tensor", "-otd", "--override-tensor-draft"),
)


def _as_found(verdict: Verdict) -> list[int]:
    """The GPUs in the order that the user counts them, even where an override now hides them."""
    permitted = permitted_agents(verdict.machine, rules_for(verdict.machine, verdict.program))
    return [d.gpu for d in verdict.prediction.devices] or [agent.gpu for agent in permitted]


def _of_kind(name: re.Match[str], gpus: Sequence[int], verdict: Verdict) -> list[int]:
    vendor = "amd" if name[1].lower() == "rocm" else "nvidia"
    return [gpu for gpu in gpus if verdict.machine.gpus[gpu].vendor == vendor]


def named_gpus(verdict: Verdict, text: str) -> list[int]:
    """Those that names such as ROCm1 mean, as things stand."""
    before, found = _as_found(verdict), list[int]()
    for name in DEVICE_NAME.finditer(text):
        found += _of_kind(name, before, verdict)[int(name[2]) :][:1]
    return list(dict.fromkeys(found))


def corrected_arguments(verdict: Verdict, plan: Plan, args: LlamaArgs) -> tuple[str, ...] | None:
    """The arguments for the same GPUs under the plan, less those it hides; None: no change."""
    after = [device.gpu for device in plan.prediction.devices]
    if _as_found(verdict) == after:
        return None

    def renamed(name: re.Match[str]) -> str:
        meant, new = named_gpus(verdict, name[0]), _of_kind(name, after, verdict)
        if not meant:
            return name[0]
        return f"{name[1]}{new.index(meant[0])}" if meant[0] in new else ""

    words = list(args.words)
    for at in (at + 1 for at in args.positions(*_OTHERS_THAT_NAME) if at + 1 < len(words)):
        words[at] = DEVICE_NAME.sub(lambda name: renamed(name) or "CPU", words[at])
    corrected = LlamaArgs(tuple(words), args.env)
    if (devices := args.devices) is None:  # With a list of devices, numbers count within it.
        corrected = _recounted(verdict, plan, corrected)
    elif (new_list := DEVICE_NAME.sub(renamed, devices)) != devices:
        corrected = corrected.replaced(DEVICE, re.sub(r"([,/])[,/]+", r"\1", new_list).strip(",/"))
    return None if corrected == args else corrected.words


def _recounted(verdict: Verdict, plan: Plan, args: LlamaArgs) -> LlamaArgs:
    before, gpus = _as_found(verdict), verdict.machine.gpus
    skips_igpus = verdict.program and verdict.program.skips_igpus
    used_before = [gpu for gpu in before if not (skips_igpus and gpus[gpu].integrated)]
    used_after = [device.gpu for device in plan.prediction.devices if device.used]

    def counted(highest: int) -> Sequence[int]:
        """llama.cpp counts the GPUs it uses; a number past those can only mean the runtime's."""
        return used_before if highest < len(used_before) else before

    main = args.value(*MAIN_GPU, variable="LLAMA_ARG_MAIN_GPU") or ""
    if re.fullmatch(r"[0-9]{1,4}", main) and int(main) < len(before):
        meant = counted(int(main))[int(main)]
        if used_after[int(main) : int(main) + 1] != [meant]:
            args = args.replaced(
                MAIN_GPU, str(used_after.index(meant)) if meant in used_after else ""
            )
    if split := args.value(*TENSOR_SPLIT, variable="LLAMA_ARG_TENSOR_SPLIT"):
        shares = re.split(r"[,/]+", split)
        meant_shares = _shares(counted(len(shares) - 1), shares)
        if _shares(used_after, shares) != meant_shares:
            kept = [meant_shares.get(gpu, "0") for gpu in used_after]
            separator = "/" if "/" in split else ","
            args = args.replaced(TENSOR_SPLIT, separator.join(kept) if set(kept) != {"0"} else "")
    return args


def _shares(gpus: Sequence[int], shares: Sequence[str]) -> dict[int, str]:
    return {gpu: share for gpu, share in zip(gpus, shares, strict=False) if share.strip("0. ")}
