"""Turns a failed compiler, CMake or pip into an error that names the cause."""

import re
import shutil
from pathlib import Path

from rocmdoctor.checks.logs.diagnose import diagnose
from rocmdoctor.errors import DoctorError
from rocmdoctor.finding import command, steps
from rocmdoctor.process import Completed
from rocmdoctor.text import MIB

_NO_SPACE = re.compile(r"No space left on device|Disk quota exceeded")
# git complains, harmlessly, in every tree that is not a checkout.
_ERROR_LINE = re.compile(
    r"\b(?:error|fatal)\b *:(?! not a git repo)|CMake Error|undefined reference", re.IGNORECASE
)


def step_failure(
    what: str, done: Completed, folder: Path, *, log: Path | None = None, advice: str = ""
) -> DoctorError:
    """`what` is the step, as in 'Compiling llama.cpp'; `advice` is for a cause not recognised."""
    lines = [line.strip()[:300] for line in done.output.splitlines() if line.strip()]
    more = [f"The full log is {log}"] if log else ["To see it again:", command(done.command)]
    if done.timed_out:
        message = f"{what} did not end within its time limit, and was stopped."
        return DoctorError(message, id="build-failed", evidence=lines[-3:], fix=steps(*more))
    full = [line for line in lines if _NO_SPACE.search(line)]
    if full or shutil.disk_usage(folder).free < MIB:
        return DoctorError(
            f"{what} failed because a disk is full.",
            id="disk-full",
            evidence=full[:2],
            fix=steps(
                f"Free some space in {folder} and in the temporary folder, or move them with "
                "XDG_CACHE_HOME and TMPDIR. Then run the same command again."
            ),
        )
    causes = diagnose(done.output.splitlines(), failed=True)
    if cause := next((f for f in causes if f.severity == "error" and f.id != "build-failed"), None):
        fix = f"{cause.fix}\n{steps(*more)}".strip()
        message = f"{what} failed. {cause.message}"
        return DoctorError(message, id=cause.id, evidence=cause.evidence, fix=fix)
    return DoctorError(
        f"{what} failed.", id="build-failed", evidence=_telling(lines), fix=steps(advice, *more)
    )


def _telling(lines: list[str]) -> list[str]:
    """The first error with what follows it; the end of the output where no line says 'error'."""
    first = next((at for at, line in enumerate(lines) if _ERROR_LINE.search(line)), None)
    return lines[-4:] if first is None else lines[first : first + 3]
