"""Loads the TOML tables of facts. rocmdoctor.user_data adds the user's own rows to them."""

import functools
import os
import tomllib
from typing import Any, TypeVar

Row = TypeVar("Row")

FOLDER = os.path.dirname(__file__)

_users_rows: dict[tuple[str, str], list[Any]] = {}


def set_users_rows(name: str, table: str, rows: list[Any]) -> None:
    """This must be called before the table is first used, because its readers cache it."""
    _users_rows[name, table] = rows


def load_rows(name: str, table: str, row_type: type[Row]) -> list[Row]:
    """Returns the [[table]] rows of NAME.toml. The user's own rows come first."""
    # A test validates the shipped rows, so they need no validation at every start.
    shipped = [row_type(**row) for row in _shipped_tables(name)[table]]
    return _users_rows.get((name, table), []) + shipped


@functools.cache
def _shipped_tables(name: str) -> dict[str, Any]:
    with open(os.path.join(FOLDER, f"{name}.toml"), "rb") as file:
        return tomllib.load(file)
