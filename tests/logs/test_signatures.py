import re

import pytest

from rocmdoctor.checks.catalogue import entries
from rocmdoctor.fixes.packages import NEEDS
from rocmdoctor.logs.circumstances import CIRCUMSTANCES
from rocmdoctor.logs.diagnose import SIGNS_FROM_CODE, value_names
from rocmdoctor.logs.remedies import REMEDIES
from rocmdoctor.logs.signatures import EDGE, GAP, literal_parts, signatures

ROWS = signatures()
FROM_CODE = set(SIGNS_FROM_CODE)


def test_names_are_unique():
    names = [row.name for row in ROWS] + [*CIRCUMSTANCES, *FROM_CODE]
    assert len(names) == len(set(names))


def test_rows_are_complete():
    for row in ROWS:
        assert row.source and (row.patterns or row.signs), row.name
        assert bool(row.id) == bool(row.message) == bool(row.fix), row.name
        assert not row.id or row.id in entries(), row.name
        assert row.remedy in ("", *REMEDIES) and row.install in ("", *NEEDS), row.name
        for pattern in [*row.patterns, row.ignore]:
            re.compile(pattern)


def test_rows_use_only_signs_that_are_resolved_before_them():
    plain = {row.name for row in ROWS if row.patterns and not (row.signs or row.when or row.unless)}
    known = FROM_CODE | plain
    for with_id in (False, True):
        for row in (row for row in ROWS if bool(row.id) == with_id):
            used = {*row.signs, *row.when, *row.unless, *filter(None, [row.recovered_by])}
            assert used <= known, (row.name, used - known)
            known.add(row.name)
        known |= set(CIRCUMSTANCES)


def test_texts_use_only_known_placeholders():
    for row in ROWS:
        used = set(re.findall(r"\{(\w+)\}", " ".join([*row.message, *row.fix, *row.besides])))
        assert used <= value_names(), row.name


@pytest.mark.parametrize(
    ("pattern", "parts"),
    [
        (r"Cannot read", "cannot read"),
        (r"devices? found", "device* found"),
        (r"\bhip\.h(?:pp|(x))? \d+", "|hip.h* *"),
        (r"^a[)(\]]{0,3}?b\$$", "|a*b$|"),
        (r"one|two", ""),
    ],
)
def test_literal_parts(pattern, parts):
    assert literal_parts(pattern) == parts.replace("*", GAP).replace("|", EDGE)
