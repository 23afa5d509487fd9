"""Ends the processes of a trial that left its process group, as those under timeout(1) do."""

import contextlib
import secrets
from collections.abc import Iterator

import psutil

from rocmdoctor.facts.fix import SetEnv

_MARK_VARIABLE = "ROCMDOCTOR_TRIAL"


@contextlib.contextmanager
def marked_processes() -> Iterator[SetEnv]:
    """Gives a variable with a random value. Every process that inherits it ends with the block."""
    mark = SetEnv(_MARK_VARIABLE, secrets.token_hex(16))
    try:
        yield mark
    finally:
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(mark.name) == mark.value:
                    process.kill()
