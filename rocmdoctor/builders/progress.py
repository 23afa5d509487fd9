"""Lets a build report its progress without printing anything itself."""

from collections.abc import Iterable

from rocmdoctor.facts.finding import Finding


class Progress:
    """Collects the findings and shows nothing. A subclass in cli/ shows the progress."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []

    def step(self, text: str) -> None:
        """Called when a new step begins."""

    def advance(self, done: int, total: int) -> None:
        """Called when `done` of the `total` parts of the current step are finished."""

    def note(self, findings: Iterable[Finding]) -> None:
        self.findings += findings

    def waiting(self) -> None:
        self.step("Waiting for another rocmdoctor process that is running the same build")
