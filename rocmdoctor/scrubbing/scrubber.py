"""The one scrubber. What it returns gives the same verdict as what it was given."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from rocmdoctor.finding import Finding
from rocmdoctor.scrubbing import vocabulary
from rocmdoctor.scrubbing.names import IP_ADDRESS, Identity, names_by_place, own_identity, spellings
from rocmdoctor.scrubbing.secrets import REDACTED, secrets_in, without_secrets
from rocmdoctor.scrubbing.serials import NO_SERIAL, SERIAL, Serials

# These fields of the facts hold values from fixed lists, unless they hold a path.
_FIXED_FIELDS = frozenset(
    {"vendor", "target", "targets", "format", "role", "kind", "access", "system", "distribution"}
    | {"source", "driver", "container", "variable", "other_backends", "pci", "version", "name"}
    | {"incomplete", "wrong_results_on", "uuid"}
)
_SYSTEM_GROUPS = ("root", "video", "render")


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


class Scrubber:
    """Made for one report, so that a name gets the same stand-in everywhere in it.

    Different names get different stand-ins, because the verdict compares folders.
    """

    def __init__(self, identity: Identity, texts: Iterable[str], secrets: Iterable[str] = ()):
        """`texts` is all the text of the report. It may name users and hosts of other machines."""
        report = "\n".join(map(without_secrets, texts))
        plain_secrets = itertools.filterfalse(vocabulary.is_technical_word, secrets)
        self._secrets = sorted(plain_secrets, key=len, reverse=True)
        self._serials = Serials()
        self._stand_ins: dict[tuple[str, str], str] = {}
        self._taken = set(re.findall(r"(?:(?<=/)|(?<=\\))(?:user|host)[0-9]*", report))
        self._kinds = {name.lower(): "host" for host in identity.hosts for name in spellings(host)}
        for kind, start, end in names_by_place(report):
            name = report[start:end].lower()
            self._kinds |= dict.fromkeys(spellings(name) if kind == "host" else [name], kind)
        self._kinds |= {user.lower(): "user" for user in identity.users}
        self._names = re.compile(rf"(?<![^\W_]){_any_of(self._kinds)}(?![^\W_])", re.IGNORECASE)
        homes = [home.rstrip("/\\") for home in identity.homes]
        private = [
            home for home in homes if "/" in home and not vocabulary.is_technical_folder(home)
        ]
        self._homes = re.compile(rf"(?<![\w.-]){_any_of(private)}(?![\w-]|\.\w)")

    @classmethod
    def for_report(
        cls, texts: Iterable[str], env: Mapping[str, str], more_hosts: Iterable[str] = ()
    ) -> "Scrubber":
        own = own_identity(env)
        return cls(replace(own, hosts=(*own.hosts, *more_hosts)), texts, secrets_in(env))

    def text(self, text: str, *, is_path: bool = False) -> str:
        text = self._without_secrets(text)
        edits = [*self._home_edits(text), *self._place_edits(text)]
        edits += (
            e for e in self._serial_edits(text) if not NO_SERIAL.fullmatch(text, e.start, e.end)
        )
        return _edited(text, [*edits, *self._name_edits(text, is_path)])

    def finding(self, finding: Finding) -> Finding:
        return replace(
            finding,
            message=self.text(finding.message),
            evidence=tuple(map(self.text, finding.evidence)),
            fix="\n".join(map(self.text, finding.fix.splitlines())),
        )

    def facts(self, value: Any, field: str = "") -> Any:
        """For a Machine or a Program, as dataclasses.asdict gives them."""
        if isinstance(value, dict):
            return {key: self.facts(inner, key) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self.facts(inner, field) for inner in value]
        if not isinstance(value, str):
            return value
        if field == "group":
            # A user's own group has the user's name. The advice then uses the group's number.
            is_private = self._names.search(value) and value not in _SYSTEM_GROUPS
            return None if is_private else value
        is_path = field.lower().endswith("path") or value.startswith("/")
        is_variable = field.isupper()
        if (field in _FIXED_FIELDS or is_variable) and not is_path and "/" not in value:
            value = without_secrets(value)
            return _edited(value, self._serial_edits(value))
        return self.text(value, is_path=is_path)

    def _without_secrets(self, text: str) -> str:
        text = without_secrets(text)
        for secret in self._secrets:
            text = text.replace(secret, REDACTED)
        return text

    def _stand_in(self, kind: str, name: str) -> str:
        if (kind, name) not in self._stand_ins:
            numbered = (f"{kind}{number}" for number in itertools.count(2))
            free = next(n for n in itertools.chain([kind], numbered) if n not in self._taken)
            self._taken.add(free)
            self._stand_ins[kind, name] = free
        return self._stand_ins[kind, name]

    def _home_edits(self, text: str) -> Iterator[_Edit]:
        for found in self._homes.finditer(text):
            name = self._stand_in("user", found[0].removeprefix("/home/"))
            yield _Edit(*found.span(), f"/home/{name}")

    def _place_edits(self, text: str) -> Iterator[_Edit]:
        for kind, start, end in names_by_place(text):
            name = text[start:end]
            # In /data/home/llama-bench, the last part is a program and not a user.
            ends_a_path = text[start - 1 : start] == "/" and text[end : end + 1] != "/"
            is_program = ends_a_path and name[0].isalpha() and vocabulary.is_technical_word(name)
            if not is_program and not vocabulary.is_technical_folder(f"/home/{name}"):
                yield _Edit(start, end, self._stand_in(kind, name))

    def _serial_edits(self, text: str) -> Iterator[_Edit]:
        for found in SERIAL.finditer(text):
            yield _Edit(*found.span(), self._serials.stand_in(found))

    def _name_edits(self, text: str, is_path: bool) -> Iterator[_Edit]:
        for found in self._names.finditer(text):
            name, (start, end) = found[0], found.span()
            if re.fullmatch(IP_ADDRESS, name):
                is_name = bool(re.compile(IP_ADDRESS).match(text, start))
            elif vocabulary.spoils_a_technical_word(text, start, end):
                is_name = False
            else:
                is_everyday = name.lower() in vocabulary.everyday_words()
                is_name = not is_everyday or is_path or _is_in_a_path(text, start, end)
            if is_name:
                yield _Edit(start, end, self._stand_in(self._kinds.get(name.lower(), "user"), name))


def strings_in(value: Any) -> Iterator[str]:
    """All the text in nested dictionaries, lists and tuples."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from strings_in(inner)


def _any_of(words: Iterable[str]) -> str:
    longest_first = sorted(filter(None, words), key=len, reverse=True)
    return f"(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})"


def _is_in_a_path(text: str, start: int, end: int) -> bool:
    """Whether the word around this part is a path, a file's name or an address."""
    before, after = (
        text[max(start - vocabulary.REACH, 0) : start],
        text[end : end + vocabulary.REACH],
    )
    word = before.rpartition(" ")[2] + text[start:end] + after.partition(" ")[0]
    return bool(re.search(r"[/\\@~]|\.\w", word))


def _edited(text: str, edits: Iterable[_Edit]) -> str:
    """Of edits that overlap, the one that starts first wins, and then the longest."""
    pieces, copied = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if edit.start >= copied:
            pieces += [text[copied : edit.start], edit.text]
            copied = edit.end
    return "".join([*pieces, text[copied:]])
