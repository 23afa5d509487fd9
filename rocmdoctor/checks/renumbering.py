"""Finds the GPUs that a llama.cpp command line names, and their new numbers under a plan."""

import re
from collections.abc import Sequence

from rocmdoctor.apps.llama_cpp.arguments import (
    DEVICE,
    MAIN_GPU,
    MAY_NAME_DEVICES,
    TENSOR_SPLIT,
    LlamaArgs,
    Option,
)
from rocmdoctor.backends.hip.devices import permitted_agents
from rocmdoctor.backends.table import BACKENDS
from rocmdoctor.checks.case import Case
from rocmdoctor.facts.outcomes import Plan

_BACKEND_OF_PREFIX = {backend.device_prefix.lower(): backend for backend in BACKENDS.values()}
DEVICE_NAME = re.compile(rf"\b({'|'.join(_BACKEND_OF_PREFIX)})([0-9]{{1,4}})\b", re.IGNORECASE)


def gpus_in_users_order(case: Case) -> list[int]:
    """Returns the GPUs in the order of the user's numbers, even if an override hides them."""
    permitted = permitted_agents(case.machine, case.rules)
    return [d.gpu for d in case.prediction.devices] or [agent.gpu for agent in permitted]


def _gpus_of_backend(name: re.Match[str], gpus: Sequence[int], case: Case) -> list[int]:
    vendor = _BACKEND_OF_PREFIX[name[1].lower()].vendor
    return [gpu for gpu in gpus if gpu in case.machine.gpus_of(vendor)]


def _gpus_named_in(case: Case, text: str) -> list[int]:
    """Returns the GPUs that names such as ROCm1 refer to, before any plan is applied."""
    before, found = gpus_in_users_order(case), list[int]()
    for name in DEVICE_NAME.finditer(text):
        found += _gpus_of_backend(name, before, case)[int(name[2]) :][:1]
    return list(dict.fromkeys(found))


def _device_value_positions(args: LlamaArgs) -> list[int]:
    """Returns the positions of the values that may name a device, except that of --device."""
    return [
        position + 1
        for position in args.positions(*MAY_NAME_DEVICES)
        if position + 1 < len(args.words)
    ]


def named_gpus(case: Case, args: LlamaArgs) -> list[int]:
    """Returns the GPUs that any option names."""
    others = [args.words[position] for position in _device_value_positions(args)]
    return _gpus_named_in(case, " ".join([*args.device_lists, *others]))


def corrected_arguments(case: Case, plan: Plan, args: LlamaArgs) -> tuple[str, ...] | None:
    """Returns arguments that select the same GPUs under the plan, or None if nothing changes.

    GPUs that the plan hides are left out.
    """
    after = [device.gpu for device in plan.prediction.devices]
    if gpus_in_users_order(case) == after:
        return None

    def renamed(name: re.Match[str]) -> str:
        intended, new = _gpus_named_in(case, name[0]), _gpus_of_backend(name, after, case)
        if not intended:
            return name[0]
        return f"{name[1]}{new.index(intended[0])}" if intended[0] in new else ""

    words = list(args.words)
    for position in _device_value_positions(args):
        words[position] = DEVICE_NAME.sub(lambda name: renamed(name) or "CPU", words[position])
    corrected, lists = args._replace(words=tuple(words)), args.device_lists
    if "auto" in lists:
        gpus, skips_igpus = case.machine.gpus, case.program and case.program.skips_igpus
        used = [
            gpu for gpu in gpus_in_users_order(case) if not (skips_igpus and gpus[gpu].integrated)
        ]
        kept = [device.gpu for device in plan.prediction.used]
        corrected = _with_new_numbers(corrected, used, kept, gpus_in_users_order(case))
    elif len(lists) == 1:  # --main-gpu and --tensor-split then refer to the --device list.
        listed = _gpus_named_in(case, lists[0])
        corrected = _with_new_numbers(
            corrected, listed, [gpu for gpu in listed if gpu in after], listed
        )
    new_lists = [re.sub(r"([,/])[,/]+", r"\1", DEVICE_NAME.sub(renamed, old)) for old in lists]
    corrected = _with_trials(corrected, DEVICE, lists, [new.strip(",/") for new in new_lists])
    return None if corrected == args else corrected.words


def _with_trials(args: LlamaArgs, option: Option, old: list[str], new: list[str]) -> LlamaArgs:
    return args if old == new else args.replaced(option.names, ",".join(filter(None, new)))


def _with_new_numbers(
    args: LlamaArgs, used: Sequence[int], kept: Sequence[int], listed: Sequence[int]
) -> LlamaArgs:
    """Corrects --main-gpu and --tensor-split.

    `used` holds the GPUs that llama.cpp uses without the plan, and `kept` those that it uses
    under the plan. `listed` holds all the GPUs that a number can refer to.
    """

    def numbered_gpus(highest: int) -> Sequence[int]:
        """If a number is too high for the used GPUs, it must refer to the listed GPUs."""
        return used if highest < len(used) else listed

    def new_main(main: str) -> str:
        if not re.fullmatch(r"[0-9]{1,4}", main) or int(main) >= len(listed):
            return main
        intended = numbered_gpus(int(main))[int(main)]
        return str(kept.index(intended)) if intended in kept else ""

    def new_split(split: str) -> str:
        shares = re.split(r"[,/]+", split)
        intended = _nonzero_shares(numbered_gpus(len(shares) - 1), shares)
        if _nonzero_shares(kept, shares) == intended:
            return split
        new = [intended.get(gpu, "0") for gpu in kept]
        separator = "/" if "/" in split or args.has_trials else ","
        return separator.join(new) if set(new) != {"0"} else ""

    mains = args.trials(MAIN_GPU)
    splits = args.trials(TENSOR_SPLIT)
    args = _with_trials(args, MAIN_GPU, mains, list(map(new_main, mains)))
    return _with_trials(args, TENSOR_SPLIT, splits, list(map(new_split, splits)))


def _nonzero_shares(gpus: Sequence[int], shares: Sequence[str]) -> dict[int, str]:
    return {gpu: share for gpu, share in zip(gpus, shares, strict=False) if share.strip("0. ")}
