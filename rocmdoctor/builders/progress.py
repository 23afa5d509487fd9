"""How a build tells what it is doing, without printing anything itself."""

from collections.abc import Iterable

from rocmdoctor.finding import Finding


class Progress:
    """Gathers the findings and says nothing; the command line's subclass shows the rest."""

    def __init__(self) -> None:
        self.findings: list[Finding] = []

    def step(self, text: str) -> None:
        """A new step begins."""

    def advance(self, done: int, total: int) -> None:
        """So much of the present step is done."""

    def note(self, findings: Iterable[Finding]) -> None:
        self.findings += findings

    def waiting(self) -> None:
        self.step("Waiting for another rocmdoctor that is making the same build")
