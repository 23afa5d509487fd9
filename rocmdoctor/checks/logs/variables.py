"""The variables that a log shows to have been set: on a command line, in a unit, by Ollama."""

import re
from collections.abc import Sequence

from rocmdoctor.checks.logs.scan import Hit

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
FILTERS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")

_QUOTED = r"""(?:"(?P<double>[^"]*)"|'(?P<single>[^']*)'"""
_VALUE = re.compile(
    # Quotes that Go has escaped are part of the value.
    r"""[=:]"?\\(?P<kept>"[^"\\]*)\\"|"""
    rf"""(?:=|["']?\]? = ?|["']?[:,] (?=["'\d-])|["']\]=){_QUOTED}|(?P<plain>[^\s"'\];)`]*))|"""
    r""":(?P<mapped>[^\s\]]*)"""
)


def variables(hits: Sequence[Hit], until: int | None) -> dict[str, Hit]:
    """The last setting of each before the failure at `until`, with its `value`."""
    found: dict[str, Hit] = {}
    for hit in hits:
        name, rest = hit.values["variable"].upper(), hit.values["rest"]
        # A later command line is another try; a later `env` only shows what was set.
        if until is not None and hit.position > until:
            shown = re.fullmatch(rf"(?:export |Environment=\W?)?{name}\S*", hit.line)
            if name in found or not shown:
                continue
        value = _value(rest)
        if re.search(rf"(?:unset|-u) (?:\w+ )*{name}", hit.line) or rest.startswith(": ") > bool(
            value
        ):
            found.pop(name, None)
        elif value is not None and not re.match(r"[$%<{]", value):
            found[name] = Hit(hit.position, hit.line, {"variable": name, "value": value})
    return found


def _value(rest: str) -> str | None:
    found = _VALUE.match(rest)
    if not found or not found.lastgroup:
        return None
    value = found[found.lastgroup]
    if found.lastgroup == "kept":
        return f'{value}"'
    if found.lastgroup == "mapped":
        return value or None  # Ollama lists unset variables too.
    return value.rstrip(",.") if found.lastgroup == "plain" else value
