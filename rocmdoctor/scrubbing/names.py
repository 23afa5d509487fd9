"""Finds the names of users and hosts: those of this machine, and those that a text gives away."""

import contextlib
import os
import platform
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

IP_ADDRESS = r"(?<![\w.])(?:[0-9]{1,3}\.){3}[0-9]{1,3}(?!\.?\w)"

_NAME = r"\w(?:[\w.-]{0,251}\w)?"
_IN_PATH = r"""[^\s/\\:;,"'`()<>\[\]]*[^\s/\\:;,"'`()<>\[\].]"""
# A Windows account may have a blank in its name. That shows only where the path or prompt goes on.
_IN_WINDOWS_PATH = rf"{_IN_PATH}(?:(?: {_IN_PATH}){{1,3}}(?=[/\\>]))?"
_SLASH = r"(?:\\{1,8}|/)"
# In user@host, as the prompts of bash, zsh and fish have it. Kali writes another sign for the @.
_AT = "[@\u327f]"
_PROMPT_HOST = r"(?!sha256:)[A-Za-z](?:[A-Za-z0-9.-]{0,251}[A-Za-z0-9])?"
_AFTER_PROMPT_HOST = r"(?:[$#%>)]|:[~/ ]| [~/]| \S{1,100} ?[]%$#])"
# Each of these has one group, which is the name.
_USER_PLACES = (
    rf"/home[0-9]*/({_IN_PATH})",
    rf"(?:(?<![\w.-])|/run)/media/({_IN_PATH})(?=/[^/\s]+/)",  # /media/USER/DISK/
    rf"(?:{_SLASH}Users|:{_SLASH}(?i:users)){_SLASH}({_IN_WINDOWS_PATH})",
    rf"(?<![\w.-])({_NAME}){_AT}(?={_PROMPT_HOST}{_AFTER_PROMPT_HOST})",
    rf"\b(?:USER|LOGNAME|SUDO_USER|USERNAME)[=:]({_NAME})",
    rf"(?<![\w.-])({_NAME})@(?={_NAME}\.[a-z]{{2,}}\b(?<!\.service))",  # A mail address.
)
_HOST_PLACES = (
    rf"(?<=\w){_AT}({_PROMPT_HOST})(?={_AFTER_PROMPT_HOST})",
    rf"\b(?:HOSTNAME|COMPUTERNAME|SLURMD_NODENAME|[Hh]ostname)(?:=|: ?)({_NAME})",
    rf"\bLinux ({_NAME}) (?=[0-9]+\.[0-9]+\S* #)",  # What uname -a prints.
    rf"[0-9]:[0-9]{{2}}\S{{0,20}} ({_NAME}) (?=[\w.@-]+\[[0-9]+\]:|kernel:)",  # The journal.
    rf"(?:--host[ =]|--rpc[ =]|_HOST[=:](?!\w+://))({_NAME})",
    rf"(?<=[0-9]{{2}},)({_NAME})(?=:[0-9]{{2,5}}\b)",  # The later servers of --rpc.
    rf"(?:://|@)({_NAME})(?=:[0-9]{{2,5}}\b)",  # Public sites are not written with a port.
    rf"(?:://|@)({_NAME}\.(?:local|lan|internal|home|corp))\b",
    rf"(?:(?<=://)|(?<=@))({IP_ADDRESS})",
    rf"({IP_ADDRESS})(?=:[0-9])",
    rf"(?=192\.168\.|172\.(?:1[6-9]|2[0-9]|3[01])\.)({IP_ADDRESS})",  # 10.x may be a version.
)
_NOBODY = re.compile(r"localhost|0\.0\.0\.0|127(?:\.[0-9]+){3}|user[0-9]*|host[0-9]*|REDACTED")


@dataclass(frozen=True)
class Identity:
    homes: tuple[str, ...] = ()
    users: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()


def own_identity(env: Mapping[str, str]) -> Identity:
    homes = [env.get(name, "") for name in ("HOME", "USERPROFILE", "SUDO_HOME")]
    users = [env.get(name, "") for name in ("USER", "LOGNAME", "SUDO_USER", "USERNAME")]
    # Windows has no such table, and a container's user may have no row in it.
    with contextlib.suppress(ImportError, KeyError):
        import pwd

        account = pwd.getpwuid(os.getuid())
        homes.append(account.pw_dir)
        users.append(account.pw_name)
    homes += [os.path.realpath(home) for home in homes if home]
    hosts = [platform.node(), env.get("HOSTNAME", ""), env.get("COMPUTERNAME", "")]
    return Identity(*(tuple(filter(None, names)) for names in (homes, users, hosts)))


def names_by_place(text: str) -> Iterator[tuple[str, int, int]]:
    """The kind ("user" or "host"), start and end of each word that stands where only a name can."""
    for kind, places in (("user", _USER_PLACES), ("host", _HOST_PLACES)):
        for place in places:
            for found in re.finditer(place, text):
                if not _NOBODY.fullmatch(found[1]):
                    yield kind, *found.span(1)


def spellings(host: str) -> list[str]:
    """A host with a domain is also known by its first part. An address is not."""
    return [host] if re.fullmatch(IP_ADDRESS, host) else [host, host.partition(".")[0]]
