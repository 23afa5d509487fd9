"""Reads and checks the rows that a user adds to the tables through $ROCMDOCTOR_DATA."""

import functools
import os

VARIABLE = "ROCMDOCTOR_DATA"


@functools.cache
def load_user_data() -> None:
    """Every entry point calls this before it does anything else."""
    if folder := os.environ.get(VARIABLE):
        from rocmdoctor.user_data.files import load_user_files

        load_user_files(folder)
