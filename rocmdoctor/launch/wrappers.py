"""Looks through programs such as env, nice and timeout, which only start another program."""

import contextlib
import itertools
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rocmdoctor.errors import ProgramNotFoundError
from rocmdoctor.facts.llama_args import LLAMA_PROGRAM
from rocmdoctor.launch.resolve import find_program
from rocmdoctor.runtime.outcomes import Plan


class _Syntax(NamedTuple):
    """Options that are not listed have no value, or have it in the same word."""

    short: str = ""  # The letters of the options that take a value.
    long: str = ""  # The same for long options, separated by blanks.
    operand: str = ""  # Matches the word that may stand between the options and the program.


_ANY_WORD = r".+"
_SYNTAXES = {
    "env": _Syntax("uCSa", "unset chdir split-string argv0"),
    "nice": _Syntax("n", "adjustment"),
    "timeout": _Syntax("ks", "kill-after signal", _ANY_WORD),
    "taskset": _Syntax(operand=_ANY_WORD),
    "numactl": _Syntax(
        "iwmNCcpP",
        "interleave weighted-interleave membind cpunodebind physcpubind cpubind preferred "
        "preferred-many",
    ),
    "stdbuf": _Syntax("ioe", "input output error"),
    "ionice": _Syntax("cn", "class classdata"),
    "chrt": _Syntax("TPD", "sched-runtime sched-period sched-deadline", r"[0-9]+"),
    "choom": _Syntax("n", "adjust"),
    "flock": _Syntax("wE", "timeout conflict-exit-code", _ANY_WORD),
    "time": _Syntax("fo", "format output"),
    **dict.fromkeys(("nohup", "setsid", "prlimit", "setarch", "gamemoderun"), _Syntax()),
}
# These have too many options to list. Behind them, only a llama.cpp program is recognised.
_TRACERS = ("strace", "ltrace", "valgrind", "perf", "gdb", "rocgdb")


@dataclass(frozen=True)
class Command:
    """A command line, and the program on it that does the work."""

    words: tuple[str, ...]
    env: Mapping[str, str]  # As that program will get it.
    position: int = 0  # Of that program's name among the words.
    folder: str = "."  # Where it will start.
    # The last env(1) that changes variables: its path, and the position of the word after it.
    last_env: tuple[str, int] | None = None

    @property
    def name(self) -> str:
        return self.words[self.position]

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.words[self.position + 1 :]

    def with_program(self, path: str) -> "Command":
        return replace(self, words=(*self.words[: self.position], path, *self.arguments))

    def with_arguments(self, arguments: Sequence[str]) -> "Command":
        return replace(self, words=(*self.words[: self.position + 1], *arguments))

    def under(self, plan: Plan) -> list[str]:
        """The words to start. env(1) could undo the plan, so the plan is repeated after it."""
        if not self.last_env or not plan.change_count:
            return list(self.words)
        env_program, position = self.last_env
        unset = [word for name in plan.unset for word in ("-u", name)]
        settings = [f"{name}={value}" for name, value in plan.set.items()]
        return [*self.words[:position], env_program, *unset, *settings, *self.words[position:]]


def real_command(words: Sequence[str], path: str, env: Mapping[str, str]) -> tuple[Command, str]:
    """Goes through every wrapper. `path` is that of the first word; returns the real program's."""
    command = Command((path, *words[1:]), env)
    while inner := _behind_wrapper(command, path):
        try:
            with contextlib.chdir(inner.folder):
                found = os.fspath(find_program(inner.name, inner.env))
        except (ProgramNotFoundError, OSError):
            break  # The wrapper will say so, or else the words were misread.
        if not os.path.isfile(found) or not os.access(found, os.X_OK):
            break
        # The wrapper looks only on PATH, so it is given the path of what was found elsewhere.
        finds_it = "/" in inner.name or shutil.which(
            inner.name, path=inner.env.get("PATH", os.defpath)
        )
        command, path = inner if finds_it else inner.with_program(found), found
    return command, path


def _behind_wrapper(command: Command, path: str) -> Command | None:
    """The command that the program at `path` will start. None if it is no wrapper, or unclear."""
    name, words, start = os.path.basename(path), command.words, command.position + 1
    if name in _TRACERS:
        return _behind_tracer(command, start + (name == "perf"))  # perf has a subcommand.
    if name.startswith("ld-linux"):  # Its options change what is loaded.
        is_plain = start < len(words) and "/" in words[start] and words[start][0] != "-"
        return replace(command, position=start) if is_plain else None
    if name not in _SYNTAXES:
        return None
    syntax = _SYNTAXES[name]
    if name == "setarch" and start < len(words) and not words[start].startswith("-"):
        start += 1  # The architecture comes before the options.
    options, at = _read_options(words, start, syntax)
    if syntax.operand and at < len(words) and re.fullmatch(syntax.operand, words[at]):
        at += 1
    inner = (
        _after_env(command, path, options, at) if name == "env" else replace(command, position=at)
    )
    return inner if inner and inner.position < len(words) else None


def _behind_tracer(command: Command, start: int) -> Command | None:
    """The first word that is a program counts, and only if it is one of llama.cpp's."""
    for at, word in enumerate(command.words[start:], start):
        if shutil.which(word, path=command.env.get("PATH", os.defpath)):
            is_llamas = LLAMA_PROGRAM.fullmatch(os.path.basename(word))
            return replace(command, position=at) if is_llamas else None
    return None


def _read_options(
    words: Sequence[str], at: int, syntax: _Syntax
) -> tuple[list[tuple[str, str]], int]:
    """As getopt reads them, up to the first other word. Returns them, and that word's position."""
    options = []
    while at < len(words) and words[at].startswith("-"):
        word, at = words[at], at + 1
        if word == "--":
            break
        if word.startswith("--"):
            typed, equals, value = word[2:].partition("=")
            # A long option may be shortened.
            name = next((name for name in syntax.long.split() if name.startswith(typed)), "")
            has_next_word = bool(name and not equals)
            name = name or typed
        else:
            flags = list(itertools.takewhile(lambda letter: letter not in syntax.short, word[1:]))
            options += [(flag, "") for flag in flags]
            rest = word[1 + len(flags) :]
            name, value, has_next_word = rest[:1], rest[1:], len(rest) == 1
        if has_next_word and at < len(words):
            value, at = words[at], at + 1
        options.append((name if word != "-" else "-", value))
    return options, at


def _after_env(
    command: Command, path: str, options: Sequence[tuple[str, str]], at: int
) -> Command | None:
    env, folder, words = dict(command.env), command.folder, command.words
    changes_variables = False
    for name, value in options:
        if name in ("S", "split-string"):  # It has a quoting language of its own.
            return None
        if name in ("C", "chdir"):
            folder = os.path.join(command.folder, value)
        elif name in ("u", "unset"):
            env.pop(value, None)
            changes_variables = True
        elif name in ("i", "-") or name.startswith("ignore-e"):
            env.clear()
            changes_variables = True
    while at < len(words) and "=" in words[at]:
        name, _, value = words[at].partition("=")
        env[name], at, changes_variables = value, at + 1, True
    last_env = (path, at) if changes_variables else command.last_env
    return Command(words, env, at, folder, last_env)
