"""Finds the GPUs that llama.cpp's options name, and their new numbers under a plan."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rocmdoctor.apps.llama_cpp import options
from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.apps.llama_cpp.positions import DEFAULT_FIT_TARGET, Positions, Slot
from rocmdoctor.backends.hip.devices import permitted_agents
from rocmdoctor.backends.table import BACKENDS
from rocmdoctor.checks.case import Case
from rocmdoctor.facts.outcomes import Plan

if TYPE_CHECKING:
    from rocmdoctor.apps.llama_cpp.corrections import Correction, Corrector

_BACKEND_OF_PREFIX = {backend.device_prefix.lower(): backend for backend in BACKENDS.values()}
DEVICE_NAME = re.compile(rf"\b({'|'.join(_BACKEND_OF_PREFIX)})([0-9]{{1,4}})\b", re.IGNORECASE)


def gpus_in_users_order(case: Case) -> list[int]:
    """Returns the GPUs in the order of the user's numbers, even if an override hides them."""
    permitted = permitted_agents(case.machine, case.rules)
    return [d.gpu for d in case.prediction.devices] or [agent.gpu for agent in permitted]


def _gpus_of_backend(name: re.Match[str], gpus: Sequence[int], case: Case) -> list[int]:
    vendor = _BACKEND_OF_PREFIX[name[1].lower()].vendor
    return [gpu for gpu in gpus if gpu in case.machine.gpus_of(vendor)]


def gpus_named_in(case: Case, text: str) -> list[int]:
    """Returns the GPUs that names such as ROCm1 refer to, before any plan is applied."""
    before, found = gpus_in_users_order(case), list[int]()
    for name in DEVICE_NAME.finditer(text):
        found += _gpus_of_backend(name, before, case)[int(name[2]) :][:1]
    return list(dict.fromkeys(found))


def named_gpus(case: Case, args: LlamaArgs) -> list[int]:
    """Returns the GPUs that any option gives work to by name, wherever the option was set."""
    in_device_lists = gpus_named_in(case, " ".join(args.device_lists))
    return list(dict.fromkeys([*in_device_lists, *gpus_named_besides_device(case, args)]))


def gpus_named_besides_device(case: Case, args: LlamaArgs) -> list[int]:
    """Returns the GPUs that are named for some tensors, for a draft model or for a projector."""
    texts = list[str]()
    for each in args.for_each_model():
        texts += (
            value for option in options.PLACING_TENSORS for value in each.values(*option.names)
        )
        texts += (value for option in options.OTHER_DEVICE_LISTS for value in each.trials(option))
    return gpus_named_in(case, " ".join(texts))


def correction(case: Case, plan: Plan, args: LlamaArgs) -> "Correction | None":
    """Returns what must change so that the options select the same GPUs under the plan.

    It is None if nothing must change. GPUs that the plan hides are left out.
    """
    if gpus_in_users_order(case) == [device.gpu for device in plan.prediction.devices]:
        return None
    from rocmdoctor.apps.llama_cpp.corrections import Corrector

    corrector = Corrector(args)
    for each in args.for_each_model():
        _Renumbering(case, plan, each, corrector).correct_options()
    return corrector.result()


class _Renumbering:
    def __init__(self, case: Case, plan: Plan, args: LlamaArgs, corrector: "Corrector") -> None:
        self._case, self._plan, self._args, self._corrector = case, plan, args, corrector
        self._after = [device.gpu for device in plan.prediction.devices]

    def correct_options(self) -> None:
        for option in options.PLACING_TENSORS:
            self._corrector.change_each(self._args.settings(*option.names), self._new_placement)
        self._correct_positions()
        for option in (options.DEVICE, *options.OTHER_DEVICE_LISTS):
            self._correct_device_list(option)

    def _new_name(self, name: re.Match[str]) -> str:
        """It is empty if the plan hides the GPU."""
        if not (intended := gpus_named_in(self._case, name[0])):
            return name[0]
        new = _gpus_of_backend(name, self._after, self._case)
        return f"{name[1]}{new.index(intended[0])}" if intended[0] in new else ""

    def _new_placement(self, value: str) -> str:
        return DEVICE_NAME.sub(lambda name: self._new_name(name) or "CPU", value)

    def _new_list(self, value: str) -> str:
        return re.sub(r"([,/])[,/]+", r"\1", DEVICE_NAME.sub(self._new_name, value)).strip(",/")

    def _names_missing_device(self, value: str) -> bool:
        return any(
            int(name[2]) >= len(_gpus_of_backend(name, self._after, self._case))
            for name in DEVICE_NAME.finditer(value)
        )

    def _correct_device_list(self, option: options.Option) -> None:
        if not (settings := self._args.settings(*option.names)):
            return
        # llama.cpp refuses a name that does not exist, even if a later setting replaces it.
        refused = [setting for setting in settings if self._names_missing_device(setting.value)]
        last = settings[-1]
        in_place = [s for s in refused if s.source != "argument" or last.source != "argument"]
        if last.source == "variable":
            in_place.append(last)
        self._corrector.change_each(in_place, lambda value: self._new_list(value) or "none")
        if last not in in_place:
            old = self._args.trials(option)
            new = [self._new_list(value) for value in old]
            if old != new or any(setting not in in_place for setting in refused):
                fallback = "" if option == options.DEVICE else "none"
                value = ",".join(filter(None, new)) or fallback
                self._corrector.override(option, settings, value, "none")

    def _correct_positions(self) -> None:
        """Corrects the options that refer to devices by their position in the list of used ones."""
        case, lists = self._case, self._args.device_lists
        listed: list[Slot]
        if "auto" in lists:
            # llama.cpp puts the devices of --rpc first. Each server has at least one.
            servers = ",".join(self._args.values(*options.RPC.names))
            remote: list[Slot] = list(filter(None, servers.split(",")))
            gpus, adapters = gpus_in_users_order(case), case.machine.adapters
            skips_igpus = case.program and case.program.skips_igpus
            listed = [*remote, *gpus]
            used = [*remote, *(g for g in gpus if not (skips_igpus and adapters[g].integrated))]
            kept = [*remote, *(device.gpu for device in self._plan.prediction.used)]
        elif len(lists) == 1:
            names = re.split(r"[,/]", lists[0])
            used = listed = [next(iter(gpus_named_in(case, name)), name) for name in names]
            kept = [slot for slot in listed if isinstance(slot, str) or slot in self._after]
        else:
            return
        positions = Positions(used, kept, listed, "/" if self._args.has_trials else ",")
        for option, new_value, default in (
            (options.MAIN_GPU, positions.new_main_gpu, "0"),
            (options.TENSOR_SPLIT, positions.new_split, "0"),
            (options.FIT_TARGET, positions.new_fit_target, DEFAULT_FIT_TARGET),
        ):
            old = self._args.trials(option)
            if (new := list(map(new_value, old))) != old:
                settings = self._args.settings(*option.names)
                self._corrector.override(option, settings, ",".join(filter(None, new)), default)
