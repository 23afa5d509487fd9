"""The one error family. The command line turns each into a finding and an exit status."""

import errno
from collections.abc import Iterable

from rocmdoctor.finding import Finding


class DoctorError(Exception):
    """A step failed."""

    status = 1
    default_id = "step-failed"

    def __init__(
        self, message: str, *, id: str = "", fix: str = "", evidence: Iterable[str] = ()
    ) -> None:
        super().__init__(message)
        self.finding = Finding(id or self.default_id, "error", message, tuple(evidence), fix)


class InputError(DoctorError):
    """Bad usage, or input that cannot be used."""

    status = 2
    default_id = "bad-input"


class ProgramNotFoundError(InputError):
    """No file answers to the program's name."""


def from_os_error(error: OSError) -> DoctorError:
    message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DoctorError(message, id="disk-full", fix="Free some space there and try again.")
    unusable_path = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
    if isinstance(error, unusable_path) or error.errno in (errno.ENAMETOOLONG, errno.ELOOP):
        return InputError(message)
    return DoctorError(message)
