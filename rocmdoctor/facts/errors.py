"""rocmdoctor's exceptions. The command line turns each one into a finding and an exit status."""

import errno
from collections.abc import Iterable

from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.fix import Fix, Step


class DoctorError(Exception):
    """A step failed."""

    status = 1
    default_id = "step-failed"

    def __init__(
        self,
        message: str,
        *,
        id: str = "",
        fix: Fix | Step | str = "",
        evidence: Iterable[str] = (),
    ) -> None:
        super().__init__(message)
        self.finding = Finding(
            id or self.default_id, "error", message, tuple(evidence), Fix.of(fix)
        )


class InputError(DoctorError):
    """The command was used wrongly, or its input cannot be used."""

    status = 2
    default_id = "bad-input"


class ProgramNotFoundError(InputError):
    """No file with the program's name was found."""


class CannotStartError(DoctorError):
    """`run` cannot start the program. The exit statuses are those that a shell would give."""

    def __init__(self, cause: DoctorError, *, is_missing: bool) -> None:
        super().__init__(str(cause), id=cause.finding.id, fix=cause.finding.cure)
        self.status = 127 if is_missing else 126


def from_os_error(error: OSError) -> DoctorError:
    message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        fix = "Free some space on that disk and run the command again."
        return DoctorError(message, id="disk-full", fix=fix)
    unusable_path = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
    if isinstance(error, unusable_path) or error.errno in (errno.ENAMETOOLONG, errno.ELOOP):
        return InputError(message)
    return DoctorError(message)
