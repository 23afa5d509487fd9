"""Facts as TOML tables. A file of the same name in $ROCMDOCTOR_DATA adds to each."""

import os
import tomllib
from typing import Any, TypeVar

from rocmdoctor.errors import InputError

Row = TypeVar("Row")

_FOLDER = os.path.dirname(__file__)


def load_rows(name: str, table: str, row_type: type[Row]) -> list[Row]:
    """The [[table]] rows of NAME.toml as dataclasses, the user's own first."""
    # The shipped rows are validated by a test, which keeps pydantic out of start-up.
    shipped = [row_type(**row) for row in read_toml(os.path.join(_FOLDER, f"{name}.toml"))[table]]
    own_folder = os.environ.get("ROCMDOCTOR_DATA")
    if own_folder and os.path.exists(own := os.path.join(own_folder, f"{name}.toml")):
        return validated_rows(own, table, row_type) + shipped
    return shipped


def validated_rows(path: str, table: str, row_type: type[Row]) -> list[Row]:
    from pydantic import TypeAdapter

    try:
        adapter = TypeAdapter(row_type)
        rows = read_toml(path).get(table, [])
        return [adapter.validate_python(row, extra="forbid") for row in rows]
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} cannot be used.", evidence=str(error).splitlines()[:3]) from error


def read_toml(path: str) -> dict[str, Any]:
    with open(path, encoding="utf-8-sig") as file:
        return tomllib.loads(file.read())
