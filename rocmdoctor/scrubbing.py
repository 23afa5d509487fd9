"""Takes names, home folders and serial numbers out of facts, without changing their verdict."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

# Values from fixed vocabularies, which a user or host of the same name must not spoil.
_FIXED_FIELDS = frozenset(
    {"vendor", "target", "targets", "format", "role", "kind", "access", "system", "distribution"}
    | {"source", "driver", "container", "variable", "other_backends", "pci", "version", "name"}
)
_SERIAL = re.compile(r"((?:GPU|MIG)-(?=[0-9a-f])|\b(?=[0-9a-f]{16}\b))([0-9a-f-]+)", re.IGNORECASE)
_HOMES = r"/(?:var/)?home/[^/\s:]+|/mnt/[a-z]/Users/[^/:]+|/(?:run/)?media/[^/\s:]+"
# As a name, each of these is nobody's; replacing it would only spoil paths and commands.
_COMMON_WORDS = {"", "llama", "ollama", "rocm", "cuda", "hip", "ggml", "torch", "main", "server"}
_COMMON_WORDS |= {"usr", "opt", "lib", "bin", "build", "linux", "gpu"}
_STAND_IN_DIGITS = "abcdef0123456789"


class Scrubber:
    def __init__(self, homes: Iterable[str], users: Iterable[str], hosts: Iterable[str]) -> None:
        own = [re.escape(home.rstrip("/")) + r"(?![\w.-])" for home in homes if home.strip("/")]
        self._homes = re.compile("|".join([*own, _HOMES]))
        self._stand_ins = dict.fromkeys(hosts, "host") | dict.fromkeys(users, "user")
        names = sorted(self._stand_ins.keys() - _COMMON_WORDS, key=len, reverse=True)
        either = "|".join(map(re.escape, names)) or "(?!)"
        self._names = re.compile(rf"(?<![^\W_])(?:{either})(?![^\W_])")
        self._digits_after: dict[str, list[str]] = {}

    @classmethod
    def for_this_user(cls, env: Mapping[str, str]) -> "Scrubber":
        import pwd

        homes = [env.get("HOME", "")]
        users = [env.get(name, "") for name in ("USER", "LOGNAME", "SUDO_USER")]
        try:
            account = pwd.getpwuid(os.getuid())
        except KeyError:
            pass
        else:
            homes, users = [*homes, account.pw_dir], [*users, account.pw_name]
        homes += [os.path.realpath(home) for home in homes if home]
        host = os.uname().nodename
        return cls(homes, users, [host, host.partition(".")[0]])

    def scrub(self, value: Any, field: str = "") -> Any:
        if isinstance(value, dict):
            return {key: self.scrub(inner, key) for key, inner in value.items()}
        if isinstance(value, list | tuple):
            return [self.scrub(inner, field) for inner in value]
        if not isinstance(value, str) or (field in _FIXED_FIELDS and "/" not in value):
            return value
        if field == "group":
            return None if value in self._stand_ins else value  # Its number is kept.
        value = _SERIAL.sub(self._serial, self._homes.sub("/home/user", value))
        # A user called "dev" must not turn /dev/kfd into another file.
        return (
            value
            if value.startswith("/dev/")
            else self._names.sub(lambda m: self._stand_ins[m[0]], value)
        )

    def _serial(self, found: re.Match[str]) -> str:
        """Shared beginnings stay shared, so that part of a UUID still picks the same GPU."""
        serial, stand_in = found[2].lower(), ""
        for position, digit in enumerate(serial[:64]):
            seen = self._digits_after.setdefault(serial[:position], [])
            if digit != "-" and digit not in seen:
                seen.append(digit)
            stand_in += "-" if digit == "-" else _STAND_IN_DIGITS[seen.index(digit)]
        return found[1] + (stand_in if serial == found[2] else stand_in.upper())
