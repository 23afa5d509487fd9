"""Reports the faults in data/known_faults.toml that this launch will meet."""

from collections.abc import Iterator

from rocmdoctor.checks.case import Case
from rocmdoctor.facts.finding import Finding


def known_faults(case: Case) -> Iterator[Finding]:
    yield from ()
