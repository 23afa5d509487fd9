"""Reads the user's own data files. Each is obeyed whole, or refused with its name and a line."""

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

from rocmdoctor.data import VARIABLE
from rocmdoctor.data.row_checks import FILES, RowError, Table
from rocmdoctor.errors import InputError
from rocmdoctor.text import MIB, listing

_LARGEST_FILE = 4 * MIB
_BACKUP = re.compile(r"[.#].*|.*(~|\.(bak|orig|old|swp|md))")


def check_user_files(folder: str) -> None:
    """Reads all of them, so that a mistake shows at once and not only when its table is needed."""
    rows = {
        (name, table): user_rows(folder, name, table) for name in FILES for table in FILES[name]
    }
    for (name, table), own in rows.items():
        for number, row in enumerate(own):
            with _in_row(Path(folder, f"{name}.toml"), table, number):
                FILES[name][table].check_among(row, own[:number])


def user_rows(folder: str, name: str, table: str) -> list[Any]:
    _check_names(folder)
    path = Path(folder, f"{name}.toml")
    return read_rows(path, FILES[name], table) if os.path.lexists(path) else []


def _check_names(folder: str) -> None:
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise InputError(
            f"{VARIABLE} names {folder}, which cannot be read as a folder: {error.strerror}.",
            fix="Set it to the folder that holds your data files, or unset it.",
        ) from error
    known = [f"{name}.toml" for name in FILES]
    for name in names:
        if name in known or _BACKUP.fullmatch(name) or os.path.isdir(os.path.join(folder, name)):
            continue
        near = difflib.get_close_matches(name.lower().partition(".")[0], FILES, n=1, cutoff=0.8)
        if near or ".toml" in name.lower():
            raise InputError(
                f"{os.path.join(folder, name)} would not be read, because no table has that name.",
                fix=f"Rename it to {near[0]}.toml." if near else f"The names are {listing(known)}.",
            )


def read_rows(path: Path, tables: dict[str, Table], table: str) -> list[Any]:
    text, content = _read_toml(path)
    for key, rows in content.items():
        if key not in tables or not isinstance(rows, list):
            headers = listing((f"[[{name}]]" for name in tables), "or")
            problem = f"each row of this file must begin with {headers}, and this is '{key}'"
            raise _refusal(path, _line_of(text, key, 0), problem)
    made = []
    for number, row in enumerate(content.get(table, [])):
        with _in_row(path, table, number):
            made.append(_make_row(row, tables[table]))
    return made


@contextlib.contextmanager
def _in_row(path: Path, table: str, number: int) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        line = _line_of(_read_toml(path)[0], table, number, error.field)
        raise _refusal(path, line, str(error)) from error


def _read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    if not path.is_file() or path.stat().st_size > _LARGEST_FILE:
        raise InputError(f"{path} is not a readable file of at most 4 MiB.")
    try:
        text = path.read_text(encoding="utf-8-sig")
        return text, tomllib.loads(text)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _refusal(path, line, "the file must be saved as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        place = re.search(r"at line ([0-9]+)", str(error))
        line = int(place[1]) if place else len(text.splitlines())
        raise _refusal(path, line, f"this is not valid TOML: {error}") from error


def _make_row(fields: object, table: Table) -> Any:
    if not isinstance(fields, dict):
        raise RowError("", "a row must be a table of fields")
    allowed = inspect.signature(table.row_type).parameters
    for name in fields:
        if name not in allowed:
            raise RowError(name, f"there is no field '{name}'; the fields are {listing(allowed)}")
    try:
        return table.checked(TypeAdapter(table.row_type).validate_python(fields))
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        plain = {
            "missing": f"this row needs the field '{name}'",
            "missing_argument": f"this row needs the field '{name}'",
            "sequence_str": f'{name} must be a list; write it as {name} = ["{first["input"]}"]',
        }
        raise RowError(name, plain.get(first["type"], f"{name}: {first['msg']}")) from error


def _line_of(text: str, table: str, row: int, field: str = "") -> int:
    """tomllib keeps no positions, so this looks for the row's header and then for its field."""
    name = re.escape(table)
    headers = list(re.finditer(rf"(?m)^[ \t]*(?:\[+\s*[\"']?{name}\b|[\"']?{name}\W*=)", text))
    start = headers[min(row, len(headers) - 1)].start() if headers else 0
    end = headers[row + 1].start() if headers[row + 1 :] else len(text)
    setting = re.compile(rf"(?m)^[ \t]*[\"']?{re.escape(field)}[\"']?[ \t]*=")
    found = setting.search(text, start, end) if field else None
    return text.count("\n", 0, found.start() if found else start) + 1


def _refusal(path: Path, line: int, problem: str) -> InputError:
    return InputError(
        f"{path}, line {line}: {problem}" + ("" if problem[-1] in ".?" else "."),
        fix="Correct that line. rocmdoctor does not go on with only a part of your file.",
    )
