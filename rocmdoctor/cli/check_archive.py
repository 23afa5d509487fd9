"""Lets `check` judge an archive, whose files exist only while the command runs."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from rocmdoctor.binaries.archive_kinds import archive_kind
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.fix import Command, Fix
from rocmdoctor.facts.launch import Facts
from rocmdoctor.text.shells import shell_line
from rocmdoctor.text.wording import listing

Value = TypeVar("Value")


class Archive(NamedTuple):
    path: str
    folder: str  # The temporary folder into which it was unpacked.
    notes: tuple[Finding, ...]

    def subject(self) -> str:
        from rocmdoctor.launch.releases import find_subject

        if found := find_subject(self.folder):
            return found
        raise InputError(
            f"rocmdoctor found no Linux program to check in {self.path}.",
            fix=Fix.of(
                "Add --target to check which GPUs its files cover. Or list its GPU code:",
                Command(shell_line(["rocmdoctor", "inspect", self.path])),
            ),
        )

    def with_notes(self, facts: Facts) -> Facts:
        """The notes also say if this machine's GPU code is used instead of the archive's."""
        from rocmdoctor.launch.releases import shadowed_files

        notes = self.notes
        if facts.program and (shadowed := shadowed_files(facts.program, self.folder)):
            message = (
                f"On this machine, the program loads {listing(shadowed)} instead of the file of "
                "that name in the archive. So this result is not about the archive's own file."
            )
            fix = Fix.of("To check only the archive's own files, add --target.")
            notes += (Finding("not-checked", "warning", message, cure=fix),)
        return facts._replace(problems=(*facts.problems, *notes))

    def with_own_paths(self, value: Value) -> Value:
        """Writes the archive's path wherever the value has the temporary folder."""
        renamed: Value = _renamed(value, self.folder, self.path)
        return renamed


@contextlib.contextmanager
def opened_archive(name: str | None) -> Iterator[Archive | None]:
    """Gives None if the name is not that of an archive."""
    if not (name and os.access(name, os.R_OK) and archive_kind(name)):
        yield None
        return
    from rocmdoctor.binaries.archives import unpacked

    with unpacked(name) as (folder, dropped):
        message = (
            f"The archive has links that lead out of it, and rocmdoctor did not follow them: "
            f"{listing(dropped[:5])}."
        )
        notes = (Finding("not-checked", "warning", message),) if dropped else ()
        archive = Archive(os.path.abspath(name), folder, notes)
        try:
            yield archive
        except InputError as error:
            error.finding = archive.with_own_paths(error.finding)
            raise


def _renamed(value: Any, old: str, new: str) -> Any:
    if isinstance(value, str):
        return value.replace(old, new)
    if isinstance(value, dict):
        return {key: _renamed(each, old, new) for key, each in value.items()}
    if isinstance(value, list | tuple):
        items = [_renamed(each, old, new) for each in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value) if field.init)
        return dataclasses.replace(
            value, **{n: _renamed(getattr(value, n), old, new) for n in names}
        )
    return value
