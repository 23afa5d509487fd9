"""Reads the user's data files. A file with a mistake is rejected with its name and line number."""

import contextlib
import difflib
import inspect
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from rocmdoctor.data import set_users_rows
from rocmdoctor.facts.errors import InputError
from rocmdoctor.text.wording import MIB, listing
from rocmdoctor.user_data import VARIABLE
from rocmdoctor.user_data.row_checks import FILES, RowError, Table

_MAX_FILE_BYTES = 4 * MIB
_BACKUP = re.compile(r"[.#].*|.*(~|\.(bak|orig|old|swp|md))")


def load_user_files(folder: str) -> None:
    """Reads every file now, so that a mistake is reported even if its table is not needed."""
    _check_file_names(folder)
    rows = {}
    for name, tables in FILES.items():
        if os.path.lexists(path := Path(folder, f"{name}.toml")):
            for table in tables:
                rows[name, table] = read_rows(path, tables, table)
                set_users_rows(name, table, rows[name, table])
    for (name, table), user_rows in rows.items():
        for number, row in enumerate(user_rows):
            with _locating_errors(Path(folder, f"{name}.toml"), table, number):
                FILES[name][table].check_in_context(row, user_rows[:number])


def _check_file_names(folder: str) -> None:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise InputError(
            f"{VARIABLE} is set to {folder}, which cannot be read as a folder: {error.strerror}.",
            fix=f"Set {VARIABLE} to the folder that contains your data files, or unset it.",
        ) from error
    known = [f"{name}.toml" for name in FILES]
    for name in names:
        if name in known or _BACKUP.fullmatch(name) or os.path.isdir(os.path.join(folder, name)):
            continue
        similar = difflib.get_close_matches(name.lower().partition(".")[0], FILES, n=1, cutoff=0.8)
        if similar or ".toml" in name.lower():
            path = os.path.join(folder, name)
            new_name = f"{similar[0]}.toml" if similar else listing(known, "or")
            raise InputError(
                f"rocmdoctor cannot use {path}, because no table has that name.",
                fix=f"Rename the file to {new_name}.",
            )


def read_rows(path: Path, tables: dict[str, Table], table: str) -> list[Any]:
    text, content = _read_toml(path)
    for key, rows in content.items():
        if key not in tables or not isinstance(rows, list):
            headers = listing((f"[[{name}]]" for name in tables), "or")
            problem = f"Each row of this file must begin with {headers}, but this line has '{key}'"
            raise _error_at_line(path, _line_number(text, key, 0), problem)
    checked_rows = []
    for number, row in enumerate(content.get(table, [])):
        with _locating_errors(path, table, number):
            checked_rows.append(_make_row(row, tables[table]))
    return checked_rows


@contextlib.contextmanager
def _locating_errors(path: Path, table: str, number: int) -> Iterator[None]:
    """Turns a RowError into an InputError that gives the file and the line."""
    try:
        yield
    except RowError as error:
        line = _line_number(_read_toml(path)[0], table, number, error.field)
        raise _error_at_line(path, line, str(error)) from error


def _read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path} is not a regular file, or it is larger than 4 MiB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return text, tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _error_at_line(path, line, "The file must be saved as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"at line ([0-9]+)", str(error))
        line = int(place[1]) if place else len(text.splitlines())
        raise _error_at_line(path, line, f"The file is not valid TOML: {error}") from error


def _make_row(fields: object, table: Table) -> Any:
    if not isinstance(fields, dict):
        raise RowError("", "A row must be a TOML table with named fields")
    allowed = inspect.signature(table.row_type).parameters
    for name in fields:
        if name not in allowed:
            raise RowError(name, f"There is no field '{name}'. The fields are {listing(allowed)}")
    try:
        return table.validate(TypeAdapter(table.row_type).validate_python(fields))
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        messages = {
            "missing": f"This row needs the field '{name}'",
            "missing_argument": f"This row needs the field '{name}'",
            "sequence_str": f"The field '{name}' must be a list. "
            f'Write {name} = ["{first["input"]}"]',
        }
        default = f"The field '{name}' has an invalid value: {first['msg']}"
        raise RowError(name, messages.get(first["type"], default)) from error


def _line_number(text: str, table: str, row: int, field: str = "") -> int:
    """Searches the text for the row and its field, because tomllib gives no line numbers."""
    name = re.escape(table)
    headers = list(re.finditer(rf"(?m)^[ \t]*(?:\[+\s*[\"']?{name}\b|[\"']?{name}\W*=)", text))
    start = headers[min(row, len(headers) - 1)].start() if headers else 0
    end = headers[row + 1].start() if headers[row + 1 :] else len(text)
    setting = re.compile(rf"(?m)^[ \t]*[\"']?{re.escape(field)}[\"']?[ \t]*=")
    found = setting.search(text, start, end) if field else None
    return text.count("\n", 0, found.start() if found else start) + 1


def _error_at_line(path: Path, line: int, problem: str) -> InputError:
    return InputError(
        f"{path}, line {line}: {problem}" + ("" if problem[-1] in ".?" else "."),
        fix="Correct that line. rocmdoctor cannot continue until the whole file is valid.",
    )
