"""Finds environment variables in a log: on a command line, in a systemd unit, or from Ollama."""

import re
from collections.abc import Mapping, Sequence

from rocmdoctor.backends.hip import filters
from rocmdoctor.backends.hip.rules import HipRules
from rocmdoctor.facts.variables import ROCR_FILTER
from rocmdoctor.logs.scan import Hit

_MANY_GPUS = 64
_QUOTED = r"""(?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<plain>[^\s"'\];)`&|\\]*))"""
_FORMS = (
    r'[=:]"?\\(?P<escaped>"[^"\\]*)\\"',  # Quotes that Go has escaped are part of the value.
    rf"""["']?\]?(?:=| = ){_QUOTED}""",  # Shells, units, PowerShell and Python.
    rf"""["']?[:,] (?=["']|[^\s:]+$){_QUOTED}""",  # YAML, JSON and putenv.
    r"(?: to |\n)(?P<told>[\w.,-]*\w)",  # A launcher's message, or the output of echo.
    r":(?P<mapped>[^\s\]]*)",  # Ollama's map, which lists unset variables too.
)


def variable_settings(hits: Sequence[Hit], until: int | None) -> dict[str, Hit]:
    """The last setting of each variable before position `until`. Each hit gets a `value`."""
    found: dict[str, Hit] = {}
    for hit in hits:
        name = hit.values["variable"].upper()
        # After the failure, a command line is a new attempt, so it is ignored. But the output of
        # `env` or `echo` still shows what was set during the failure.
        if until is not None and hit.position > until:
            shows_setting = re.fullmatch(
                rf"(?:export |Environment=\W?)?{name}\S*|.*echo .*", hit.line
            )
            if name in found or not shows_setting:
                continue
        form, value = _value(hit.values["rest"])
        if form in ("double", "single") and hit.line.startswith(f"- {name}="):
            value = hit.values["rest"][1:]  # In a Compose list, quotes are part of the value.
        if re.search(rf"(?:unset|-u) (?:\w+ )*{name}", hit.line) or (form, value) == ("mapped", ""):
            found.pop(name, None)
        elif form and not re.match(r"[$%<{]|None$|N/A$", value):
            found[name] = Hit(hit.position, hit.line, {"variable": name, "value": value})
    return found


def _value(rest: str) -> tuple[str | None, str]:
    found = next(filter(None, (re.match(form, rest) for form in _FORMS)), None)
    if not found or not (form := found.lastgroup):
        return None, ""
    value = found[form].rstrip(",") if form == "plain" else found[form]
    if form == "escaped":
        value += '"'
    return form, value


def filter_selections(env: Mapping[str, str], count: int | None = None) -> dict[str, list[int]]:
    """The positions that each filter selects, among the GPUs that the previous filter left.

    `count` is the number of GPUs. A log does not say which UUID belongs to which GPU, so a list
    of UUIDs shows only how many GPUs remain.
    """
    rules = HipRules.of(None)
    stages = [(ROCR_FILTER, env[ROCR_FILTER])] if ROCR_FILTER in env else []
    stages += filter(None, [filters.hip_filter(env, rules)])
    picked: dict[str, list[int]] = {}
    unknown_uuids = [None] * (count or _MANY_GPUS)
    for name, value in stages:
        if value.upper().startswith(("GPU-", "MIG-")):
            if count:
                break
            picked[name] = list(range(len(value.split(","))))
        elif name == ROCR_FILTER:
            picked[name] = filters.rocr_selection(value, unknown_uuids) or []
        else:
            picked[name] = filters.hip_selection(value, unknown_uuids, rules)
        unknown_uuids = [None] * len(picked[name])
    return picked
