"""The values that an option gets from llama.cpp's variables and from its INI files."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from rocmdoctor.apps.llama_cpp.options import Option
from rocmdoctor.facts.launch import IniFile

ON, OFF = "on", "off"  # The values of a flag's setting.
TRUE_WORDS = ("on", "enabled", "true", "1")
FALSE_WORDS = ("off", "disabled", "false", "0")


class Setting(NamedTuple):
    """One place where an option is given."""

    value: str
    source: Literal["config", "variable", "preset", "argument"]
    key: str  # The option, the variable or the file's key, as the user spelt it.
    file: str = ""
    section: str = ""
    position: int = 0  # For an argument, the index of the option in the words.

    @property
    def place(self) -> str:
        """Says where the setting is, for a message."""
        if self.source == "argument":
            return f"the option {self.key}"
        if self.source == "variable":
            return f"the variable {self.key}"
        section = "" if self.section == "default" else f" under [{self.section}]"
        return f"the key '{self.key}'{section} in {self.file}"


def from_variables(option: Option, env: Mapping[str, str]) -> Iterator[Setting]:
    if option.negated_variable and option.negated_variable in env:  # Its value does not matter.
        yield Setting(OFF, "variable", option.negated_variable)
    elif option.variable and (value := env.get(option.variable)) is not None:
        if not option.is_flag:
            yield Setting(value, "variable", option.variable)
        elif option.negations or value in TRUE_WORDS:
            yield Setting(ON if value in TRUE_WORDS else OFF, "variable", option.variable)


def from_config(option: Option, file: IniFile) -> Iterator[Setting]:
    for section in ("*", "default"):
        if setting := _in_section(option, file, section):
            # A flag that has no negation is switched on by its key, even with the value "false".
            is_always_on = option.is_flag and not option.negations
            is_on = is_always_on or setting.value in TRUE_WORDS
            yield setting._replace(value=ON if is_on else OFF) if option.is_flag else setting


def from_preset(option: Option, file: IniFile, section: str) -> Iterator[Setting]:
    """The server turns a model's section into arguments. It replaces what [*] says."""
    if setting := _in_section(option, file, section) or _in_section(option, file, "*"):
        setting = setting._replace(source="preset")
        if not option.is_flag:
            yield setting
        elif option.negations or setting.value not in FALSE_WORDS:
            yield setting._replace(value=OFF if setting.value in FALSE_WORDS else ON)


def _in_section(option: Option, file: IniFile, section: str) -> Setting | None:
    values = file.sections.get(section, {})
    # If a section has two spellings of one option, the later one in the alphabet is used.
    if not (key := max(values.keys() & option.keys, default="")):
        return None
    value = values[key]
    if key in (name.lstrip("-") for name in option.negations):
        value = OFF if value in TRUE_WORDS else ON
    return Setting(value, "config", key, file.path, section)
