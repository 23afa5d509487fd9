"""Parses llama.cpp's config.ini and preset files.

Python's configparser cannot do it. llama.cpp ends a value at any # or ;, allows keys before the
first section, and refuses an indented key.
"""

import re

_END = r"[ \t]*(?:[;#].*)?"
_SECTION = re.compile(rf"\[[ \t]*([^]]+)]{_END}")
_KEY = re.compile(r"([A-Za-z_][\w.-]*)[ \t]*=([^;#]*).*", re.ASCII)


class IniError(ValueError):
    """llama.cpp refuses the file."""

    def __init__(self, line_number: int) -> None:
        super().__init__(line_number)
        self.line_number = line_number


def parse_ini(text: str) -> dict[str, dict[str, str]]:
    """Returns the keys of each section. Keys before the first section belong to "default"."""
    sections: dict[str, dict[str, str]] = {}
    current = "default"
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if header := _SECTION.fullmatch(line):
            current = header[1]
            sections[current] = {}  # A section that is repeated starts again.
        elif pair := _KEY.fullmatch(line):
            sections.setdefault(current, {})[pair[1]] = pair[2].strip(" \t")
        elif not re.fullmatch(_END, line):
            raise IniError(number)
    return sections
