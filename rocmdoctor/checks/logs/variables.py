"""The variables that a log shows to have been set: on a command line, in a unit, by Ollama."""

import re
from collections.abc import Mapping, Sequence

from rocmdoctor.checks.logs.scan import Hit
from rocmdoctor.runtime import filters
from rocmdoctor.runtime.hip_rules import HipRules

_MANY_GPUS = 64
_QUOTED = r"""(?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'|(?P<plain>[^\s"'\];)`&|\\]*))"""
_FORMS = (
    r'[=:]"?\\(?P<escaped>"[^"\\]*)\\"',  # Quotes that Go has escaped are in the value.
    rf"""["']?\]?(?:=| = ){_QUOTED}""",  # Shells, units, PowerShell and Python.
    rf"""["']?[:,] (?=["']|[^\s:]+$){_QUOTED}""",  # YAML, JSON and putenv.
    r"(?: to |\n)(?P<told>[\w.,-]*\w)",  # A launcher's notice, and echo's answer.
    r":(?P<mapped>[^\s\]]*)",  # Ollama's map, which lists unset variables too.
)


def variables(hits: Sequence[Hit], until: int | None) -> dict[str, Hit]:
    """The last setting of each before the failure at `until`, with its `value`."""
    found: dict[str, Hit] = {}
    for hit in hits:
        name = hit.values["variable"].upper()
        # A later command line is another try; a later `env` only shows what was set.
        if until is not None and hit.position > until:
            shown = re.fullmatch(rf"(?:export |Environment=\W?)?{name}\S*|.*echo .*", hit.line)
            if name in found or not shown:
                continue
        form, value = _value(hit.values["rest"])
        if form in ("double", "single") and hit.line.startswith(f"- {name}="):
            value = hit.values["rest"][1:]  # An item of Compose's list keeps its quotes.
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
    return form, value + '"' * (form == "escaped")


def selections(env: Mapping[str, str], count: int | None = None) -> dict[str, list[int]]:
    """What each filter picks from those that the one before has left, of `count` GPUs.

    A log does not tie UUIDs to its GPUs, so a list of them tells only how many are left.
    """
    rules = HipRules.of(None)
    stages = [(filters.ROCR, env[filters.ROCR])] if filters.ROCR in env else []
    stages += filter(None, [filters.hip_filter(env, rules)])
    picked: dict[str, list[int]] = {}
    unnamed = [None] * (count or _MANY_GPUS)
    for name, value in stages:
        if value.upper().startswith(("GPU-", "MIG-")):
            if count:
                break
            picked[name] = list(range(len(value.split(","))))
        elif name == filters.ROCR:
            picked[name] = filters.rocr_selection(value, unnamed) or []
        else:
            picked[name] = filters.hip_selection(value, unnamed, rules)
        unnamed = [None] * len(picked[name])
    return picked
