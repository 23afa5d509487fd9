"""Facts as TOML tables. A file of the same name in $ROCMDOCTOR_DATA adds to each."""

import os
import tomllib
from typing import TypeVar

Row = TypeVar("Row")

VARIABLE = "ROCMDOCTOR_DATA"
FOLDER = os.path.dirname(__file__)


def load_rows(name: str, table: str, row_type: type[Row]) -> list[Row]:
    """The [[table]] rows of NAME.toml as dataclasses, the user's own first."""
    # The shipped rows are validated by a test, which keeps pydantic out of start-up.
    with open(os.path.join(FOLDER, f"{name}.toml"), "rb") as file:
        shipped = [row_type(**row) for row in tomllib.load(file)[table]]
    if not os.environ.get(VARIABLE):
        return shipped
    from rocmdoctor.data.user_files import user_rows

    return user_rows(os.environ[VARIABLE], name, table) + shipped
