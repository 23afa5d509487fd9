"""Which GPUs a llama.cpp command line names, and what they are called under a plan."""

import re
from collections.abc import Sequence
from dataclasses import replace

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


def as_found(verdict: Verdict) -> list[int]:
    """The GPUs in the order that the user counts them, even where an override now hides them."""
    permitted = permitted_agents(verdict.machine, rules_for(verdict.machine, verdict.program))
    return [d.gpu for d in verdict.prediction.devices] or [agent.gpu for agent in permitted]


def _of_kind(name: re.Match[str], gpus: Sequence[int], verdict: Verdict) -> list[int]:
    vendor = "amd" if name[1].lower() == "rocm" else "nvidia"
    return [gpu for gpu in gpus if verdict.machine.gpus[gpu].vendor == vendor]


def _named_in(verdict: Verdict, text: str) -> list[int]:
    """Those that names such as ROCm1 mean, as things stand."""
    before, found = as_found(verdict), list[int]()
    for name in DEVICE_NAME.finditer(text):
        found += _of_kind(name, before, verdict)[int(name[2]) :][:1]
    return list(dict.fromkeys(found))


def _other_places(args: LlamaArgs) -> list[int]:
    return [at + 1 for at in args.positions(*_OTHERS_THAT_NAME) if at + 1 < len(args.words)]


def named_gpus(verdict: Verdict, args: LlamaArgs) -> list[int]:
    """Those that any option names."""
    others = [args.words[at] for at in _other_places(args)]
    return _named_in(verdict, " ".join([*args.device_lists, *others]))


def corrected_arguments(verdict: Verdict, plan: Plan, args: LlamaArgs) -> tuple[str, ...] | None:
    """The arguments for the same GPUs under the plan, less those it hides; None: no change."""
    after = [device.gpu for device in plan.prediction.devices]
    if as_found(verdict) == after:
        return None

    def renamed(name: re.Match[str]) -> str:
        meant, new = _named_in(verdict, name[0]), _of_kind(name, after, verdict)
        if not meant:
            return name[0]
        return f"{name[1]}{new.index(meant[0])}" if meant[0] in new else ""

    words = list(args.words)
    for at in _other_places(args):
        words[at] = DEVICE_NAME.sub(lambda name: renamed(name) or "CPU", words[at])
    corrected, lists = replace(args, words=tuple(words)), args.device_lists
    if "auto" in lists:
        gpus, skips_igpus = verdict.machine.gpus, verdict.program and verdict.program.skips_igpus
        used = [gpu for gpu in as_found(verdict) if not (skips_igpus and gpus[gpu].integrated)]
        kept = [device.gpu for device in plan.prediction.devices if device.used]
        corrected = _recounted(corrected, used, kept, as_found(verdict))
    elif len(lists) == 1:  # Numbers then count within the list.
        listed = _named_in(verdict, lists[0])
        corrected = _recounted(corrected, listed, [gpu for gpu in listed if gpu in after], listed)
    new_lists = [re.sub(r"([,/])[,/]+", r"\1", DEVICE_NAME.sub(renamed, old)) for old in lists]
    corrected = _with_trials(corrected, DEVICE, lists, [new.strip(",/") for new in new_lists])
    return None if corrected == args else corrected.words


def _with_trials(
    args: LlamaArgs, option: tuple[str, ...], old: list[str], new: list[str]
) -> LlamaArgs:
    return args if old == new else args.replaced(option, ",".join(filter(None, new)))


def _recounted(
    args: LlamaArgs, used: Sequence[int], kept: Sequence[int], listed: Sequence[int]
) -> LlamaArgs:
    """`used` and `kept` are the GPUs that llama.cpp counts, before the plan and under it."""

    def counted(highest: int) -> Sequence[int]:
        """A number past those that llama.cpp uses can only mean the runtime's."""
        return used if highest < len(used) else listed

    def new_main(main: str) -> str:
        if not re.fullmatch(r"[0-9]{1,4}", main) or int(main) >= len(listed):
            return main
        meant = counted(int(main))[int(main)]
        return str(kept.index(meant)) if meant in kept else ""

    def new_split(split: str) -> str:
        shares = re.split(r"[,/]+", split)
        meant = _shares(counted(len(shares) - 1), shares)
        if _shares(kept, shares) == meant:
            return split
        new = [meant.get(gpu, "0") for gpu in kept]
        separator = "/" if "/" in split or args.has_trials else ","
        return separator.join(new) if set(new) != {"0"} else ""

    mains = args.trials(*MAIN_GPU, variable="LLAMA_ARG_MAIN_GPU")
    splits = args.trials(*TENSOR_SPLIT, variable="LLAMA_ARG_TENSOR_SPLIT")
    args = _with_trials(args, MAIN_GPU, mains, list(map(new_main, mains)))
    return _with_trials(args, TENSOR_SPLIT, splits, list(map(new_split, splits)))


def _shares(gpus: Sequence[int], shares: Sequence[str]) -> dict[int, str]:
    return {gpu: share for gpu, share in zip(gpus, shares, strict=False) if share.strip("0. ")}
