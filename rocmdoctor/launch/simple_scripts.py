"""Reads a shell script that only prepares variables and a folder, and then starts one program.

Only a small part of the shell's language is known here. A script that uses anything else is not
understood, so that the result is never a guess.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_OWN_FOLDER = r'\$\(dirname (?:-- )?"\$0"\)'
_EXPANSION = rf"{_OWN_FOLDER}|\$(?:{_NAME}|[1-9@])|\$\{{(?:{_NAME}|[1-9@])(?::?-[\w./,:+-]*)?\}}"
_PIECE = rf"""'[^']*'|"(?:{_EXPANSION}|[^"$`\\])*+"|{_EXPANSION}|[\w./,:=+@%^~-]+"""
_WORD = rf"(?:{_PIECE})++"
_TOKEN = re.compile(
    rf"(?:[ \t]|\\\n)++|(?<![^\s;])#[^\n]*|(?P<end>[\n;]|&&)"
    rf"|(?<=[ \t])[12]?>(?:&[12](?![^\s;])|>?[ \t]*{_WORD})|(?P<word>{_WORD})"
)
_ASSIGNMENT = re.compile(rf"({_NAME})=(.*)", re.DOTALL)
_HARMLESS_OPTIONS = re.compile(r"(?:(?:-[eux]*o pipefail|-[eux]+)(?: |$))*")
# The shell itself reads or sets these variables.
_SHELLS_OWN = re.compile(r"IFS|CDPATH|(?:OLD)?PWD|SHLVL|RANDOM|SECONDS|LINENO|_|BASH\w*")


class NotUnderstoodError(Exception):
    """The script uses a part of the shell's language that is not known here."""


class StartedProgram(NamedTuple):
    words: tuple[str, ...]
    env: Mapping[str, str]
    folder: str
    variables: frozenset[str]  # The variables that the script sets, removes or uses.


def has_only_harmless_options(options: Sequence[str]) -> bool:
    return bool(_HARMLESS_OPTIONS.fullmatch(" ".join(options)))


def program_started_by(
    code: str, arguments: Sequence[str], env: Mapping[str, str], folder: str
) -> StartedProgram:
    """`arguments` begins with the value of $0. Raises NotUnderstoodError."""
    if any(re.match(r"BASH_ENV|BASH_FUNC_|SHELLOPTS|CDPATH", name) for name in env):
        raise NotUnderstoodError  # These variables change what a script does.
    *preparations, last = list(_statements(code)) or [[]]
    shell = _Shell(arguments, env, folder)
    for words in preparations:
        shell.prepare(words)
    return shell.start(last)


def _statements(code: str) -> Iterator[list[str]]:
    position, words, word_end = 0, list[str](), -1
    while position < len(code):
        if not (token := _TOKEN.match(code, position)):
            raise NotUnderstoodError
        if token["word"]:
            if words and not code[word_end:position].replace("\\\n", ""):
                raise NotUnderstoodError  # The word continues on the next line.
            words.append(token["word"])
            word_end = token.end()
        elif token["end"] and words:
            yield words
            words = []
        position = token.end()
    if words:
        yield words


class _Shell:
    def __init__(self, arguments: Sequence[str], env: Mapping[str, str], folder: str) -> None:
        self._arguments, self._folder = arguments, folder
        self._values, self._exported = dict(env), set(env)
        self._touched: set[str] = set()

    def prepare(self, words: list[str]) -> None:
        command, *rest = words
        if all(map(_ASSIGNMENT.fullmatch, words)):
            for word in words:
                self._values.update([self._assignment(word)])
        elif command == "export":
            # All values are expanded before the first one is assigned.
            assigned = [self._assignment(word) for word in rest if "=" in word]
            self._values.update(assigned)
            self._exported |= {self._touch(word.partition("=")[0]) for word in rest}
        elif command == "unset":
            for name in map(self._touch, rest):
                self._values.pop(name, None)
                self._exported.discard(name)
        elif command == "cd" and len(rest) == 1:
            self._change_folder(self._fields(rest[0]))
        elif command != "echo" and not (command == "set" and has_only_harmless_options(rest)):
            raise NotUnderstoodError

    def start(self, words: list[str]) -> StartedProgram:
        count = next((at for at, word in enumerate(words) if not _ASSIGNMENT.fullmatch(word)), 0)
        fields = [field for word in words[count:] for field in self._fields(word)]
        for name, value in map(self._assignment, words[:count]):
            self._values[name] = value
            self._exported.add(name)
        fields = fields[1:] if fields[:1] == ["exec"] else fields
        if not fields:
            raise NotUnderstoodError
        env = {name: value for name, value in self._values.items() if name in self._exported}
        return StartedProgram(tuple(fields), env, self._folder, frozenset(self._touched))

    def _touch(self, name: str) -> str:
        if not re.fullmatch(_NAME, name) or _SHELLS_OWN.fullmatch(name):
            raise NotUnderstoodError
        self._touched.add(name)
        return name

    def _assignment(self, word: str) -> tuple[str, str]:
        name, _, value = word.partition("=")
        return self._touch(name), self._text(value, is_split=False)

    def _change_folder(self, fields: list[str]) -> None:
        path = os.path.join(self._folder, *fields)
        # After a symbolic link, the shell's ".." is not the same as the kernel's.
        is_clear = len(fields) == 1 and fields[0][:1] != "-" and ".." not in fields[0].split("/")
        if not is_clear or not os.path.isdir(path):
            raise NotUnderstoodError
        self._folder = path

    def _fields(self, word: str) -> list[str]:
        if word in ('"$@"', '"${@}"'):
            return list(self._arguments[1:])
        if re.fullmatch(_EXPANSION, word):
            value = " ".join(self._arguments[1:]) if word == "$@" else self._value(word)
            if re.search(r"[*?\[]", value):
                raise NotUnderstoodError
            return re.findall(r"[^ \t\n]+", value)
        text = self._text(word, is_split=True)
        return [text] if text or "'" in word or '"' in word else []

    def _text(self, word: str, *, is_split: bool) -> str:
        text = ""
        if word.startswith("~/"):
            text, word = self._value("$HOME"), word[1:]
        for piece in re.findall(_PIECE, word):
            if piece[0] == "'":
                text += piece[1:-1]
            elif piece[0] == '"':
                text += re.sub(_EXPANSION, lambda found: self._value(found[0]), piece[1:-1])
            else:
                value = self._value(piece) if piece[0] == "$" else piece
                if "~" in piece or (is_split and re.search(r"[\s*?\[]", value)):
                    raise NotUnderstoodError
                text += value
        return text

    def _value(self, expansion: str) -> str:
        if re.fullmatch(_OWN_FOLDER, expansion):
            return os.path.dirname(self._arguments[0]) or "."
        name, *rest = re.split(r"(:?-)", expansion.strip("${}"), maxsplit=1)
        value: str | None
        if name.isdigit():
            value = self._arguments[int(name)] if int(name) < len(self._arguments) else None
        else:
            value = self._values.get(self._touch(name))
        if rest and (value is None or (not value and rest[0] == ":-")):
            return rest[1]
        if value is None and not name.endswith("_PATH"):
            raise NotUnderstoodError  # The shell may have a value of its own, as for $HOSTNAME.
        return value or ""
