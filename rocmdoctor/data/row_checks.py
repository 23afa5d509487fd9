"""What makes a user's row usable. A row that could never apply is refused, not ignored."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rocmdoctor.checks import catalogue, packages
from rocmdoctor.checks.logs import signatures
from rocmdoctor.checks.model_results import Fault
from rocmdoctor.errors import InputError
from rocmdoctor.gguf.tensor_types import TensorType
from rocmdoctor.runtime.fit_cache import Architecture
from rocmdoctor.runtime.overrides import OverrideRule
from rocmdoctor.targets import Chip, Generic, chips, parse_targets, version_of_target

_VERSION = r"([0-9]+(\.[0-9]+)*)?"
_PCI_IDS = r"(?i)\s*([0-9a-f]{4}(-[0-9a-f]{4})?(\s+|$))*"


class RowError(Exception):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(problem)
        self.field = field


class Table(NamedTuple):
    row_type: type
    checked: Callable[[Any], Any]  # Returns the row in the usual spelling, or raises RowError.
    # Once all files have been read, this is given each row and the user's rows before it.
    check_among: Callable[[Any, Sequence[Any]], None] = lambda row, earlier: None


def _require_form(row: object, field: str, pattern: str, example: str) -> None:
    if not re.fullmatch(pattern, value := getattr(row, field)):
        raise RowError(field, f"'{value}' is not a value for {field}; write it as in '{example}'")


def _require_known(field: str, values: Iterable[str], known: Collection[str]) -> None:
    for value in filter(None, values):
        if value not in known:
            raise RowError(field, f"'{value}' in {field} is not known to rocmdoctor")


def _require_patterns(field: str, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        try:
            re.compile(pattern)
        except re.error as error:
            raise RowError(field, f"'{pattern}' is not a regular expression: {error}") from error


def _chip_names(field: str, typed: Iterable[str]) -> list[str]:
    """Targets may be written as on the command line: GFX1031, 1031 or 10.3.1."""
    try:
        names = list(parse_targets(" ".join(typed)))
    except InputError as error:
        raise RowError(field, f"{error} {error.finding.fix}") from error
    _require_known(field, names, chips())
    return names


def _override(row: OverrideRule) -> OverrideRule:
    real, claimed = _chip_names("real", row.real), _chip_names("claimed", row.claimed)
    if len({*real, *claimed}) < 2:
        raise RowError("claimed", "a chip needs no override to run its own code")
    return replace(row, real=real, claimed=claimed)


def _require_a_say(row: OverrideRule, earlier: Sequence[OverrideRule]) -> None:
    pairs = ((real, claimed) for real in row.real for claimed in row.claimed if real != claimed)
    deciding = (
        next(rule for rule in (*earlier, row) if real in rule.real and claimed in rule.claimed)
        for real, claimed in pairs
    )
    if all(rule.verdict != row.verdict for rule in deciding):
        raise RowError(
            "verdict", "an earlier row gives these chips another verdict, and the first row decides"
        )


def _chip(row: Chip) -> Chip:
    row = replace(row, name=row.name.strip().lower(), generic=row.generic.lower())
    if not version_of_target(row.name):
        raise RowError("name", f"'{row.name}' is not a target; write it as in 'gfx1030'")
    for field in ("rocr", "hip", "last", "rocblas", "linux"):
        _require_form(row, field, rf"{_VERSION}|never|unconfirmed", "6.4")
    for field in ("pci", "integrated_pci"):
        _require_form(row, field, _PCI_IDS, "73bf 73a0-73af")
    _require_form(row, "generic", r"(gfx[0-9-]+generic)?", "gfx11-generic")
    _require_known("features", row.features, ("sramecc", "xnack"))
    _require_patterns("pattern", [row.pattern])
    return row


def _generic(row: Generic) -> Generic:
    row = replace(row, name=row.name.strip().lower())
    _require_form(row, "name", r"gfx[0-9-]+generic", "gfx11-generic")
    return row


def _distribution(row: packages.Distribution) -> packages.Distribution:
    _require_known("packages", row.packages, packages.NEEDS)
    return replace(row, ids=[name.lower() for name in row.ids])


def _entry(row: catalogue.Entry) -> catalogue.Entry:
    _require_form(row, "id", r"[a-z0-9]+(-[a-z0-9]+)*", "out-of-memory")
    return row


def _fault(row: Fault) -> Fault:
    _require_form(row, "hip", r"([0-9]+\.[0-9]+)?", "6.4")
    target, *others = _chip_names("target", [row.target]) if row.target else [""]
    if others:
        raise RowError("target", "a row is for one target")
    return row._replace(target=target)


def _architecture(row: Architecture) -> Architecture:
    if not row.names:
        raise RowError("names", "the row names no architecture")
    for field in ("window_period", "window", "attention_period", "cached_layers"):
        if getattr(row, field) < 0:
            raise RowError(field, f"{field} cannot be negative")
    return row._replace(names=[name.lower() for name in row.names])


def _tensor_type(row: TensorType) -> TensorType:
    if row.values < 1 or row.size < 0:
        raise RowError("values", "a block must hold at least one value, and its size be 0 or more")
    return row


def _signature(row: signatures.Signature) -> signatures.Signature:
    from rocmdoctor.checks.logs.remedies import REMEDIES
    from rocmdoctor.checks.logs.scan import can_be_found

    if not row.patterns and not row.signs:
        raise RowError("", "the row has neither patterns nor signs, so it never matches")
    if bool(row.id) != bool(row.message):
        raise RowError("", "a row that gives a finding needs both an id and a message")
    _require_patterns("patterns", row.patterns)
    _require_patterns("ignore", [row.ignore])
    for pattern in row.patterns:
        if not can_be_found(pattern):
            raise RowError(
                "patterns",
                f"'{pattern}' must have some plain text outside brackets. "
                "Write each alternative as a pattern of its own",
            )
    _require_known("remedy", [row.remedy], REMEDIES)
    _require_known("install", [row.install], packages.NEEDS)
    return row


def _require_signs(row: signatures.Signature, _earlier: object) -> None:
    from rocmdoctor.checks.logs.diagnose import PLACEHOLDER, sign_names, value_names

    for field in ("signs", "when", "unless"):
        _require_known(field, getattr(row, field), sign_names())
    _require_known("recovered_by", [row.recovered_by], sign_names())
    for field in ("message", "fix", "besides"):
        _require_known(field, PLACEHOLDER.findall(" ".join(getattr(row, field))), value_names())


FILES: dict[str, dict[str, Table]] = {
    "targets": {"chip": Table(Chip, _chip), "generic": Table(Generic, _generic)},
    "overrides": {"override": Table(OverrideRule, _override, _require_a_say)},
    "packages": {"distribution": Table(packages.Distribution, _distribution)},
    "findings": {"finding": Table(catalogue.Entry, _entry)},
    "known_faults": {"fault": Table(Fault, _fault)},
    "architectures": {"architecture": Table(Architecture, _architecture)},
    "tensor_types": {"type": Table(TensorType, _tensor_type)},
    **{
        name: {"signature": Table(signatures.Signature, _signature, _require_signs)}
        for name in signatures.TABLES
    },
}
