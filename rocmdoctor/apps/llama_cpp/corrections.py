"""Gives options new values, in a way that suits the place where each one was set."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.apps.llama_cpp.options import Option
from rocmdoctor.apps.llama_cpp.settings import Setting


class Correction(NamedTuple):
    arguments: tuple[str, ...]
    variables: Mapping[str, str]  # These must be set too.
    edits: tuple[str, ...]  # Sentences that say what the user must change in llama.cpp's files.


class Corrector:
    def __init__(self, args: LlamaArgs) -> None:
        self._original = args
        self._words = dict[int, str]()
        self._options = dict[Option, str]()
        self._variables = dict[str, str]()
        self._edits = dict[str, str]()

    def change_each(self, settings: list[Setting], new_value: Callable[[str], str]) -> None:
        """Changes each setting in its own place."""
        for setting in settings:
            if (value := new_value(setting.value)) == setting.value:
                continue
            if setting.source == "argument":
                self._words[setting.position + 1] = value
            elif setting.source == "variable":
                self._variables[setting.key] = value
            else:
                self._edits.setdefault(setting.place, value)

    def override(self, option: Option, settings: list[Setting], value: str, default: str) -> None:
        """Makes `value` the one that llama.cpp keeps. An empty value asks for the default.

        `default` is a value that has the same effect as leaving the option out.
        """
        if self._original.preset_file and settings[-1].source != "argument":
            # An argument would also replace the other models' values.
            self.change_each(settings[-1:], lambda _: value or default)
        else:
            has_only_arguments = all(setting.source == "argument" for setting in settings)
            self._options.setdefault(option, value or ("" if has_only_arguments else default))

    def result(self) -> Correction | None:
        """None if nothing has to change."""
        words = (self._words.get(at, word) for at, word in enumerate(self._original.words))
        args = self._original._replace(words=tuple(words))
        for option, value in self._options.items():
            args = args.replaced(option.names, value)
        if args == self._original and not self._variables and not self._edits:
            return None
        edits = (f"Change {place} to: {value}" for place, value in self._edits.items())
        return Correction(args.words, self._variables, tuple(edits))
