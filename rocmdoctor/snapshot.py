"""A machine's facts in one JSON file, which gives the same verdict anywhere."""

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rocmdoctor import __version__
from rocmdoctor.errors import InputError
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import command
from rocmdoctor.scrubbing import Scrubber

if TYPE_CHECKING:
    from pydantic import TypeAdapter

SCHEMA = 1
MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Snapshot:
    label: str  # The file's name; it is not stored.
    machine: Machine
    program: Program | None = None  # The one that was named, if one was.
    installed: Program | None = None  # The installed rocBLAS.


def snapshot_text(snapshot: Snapshot, env: Mapping[str, str]) -> str:
    facts = dataclasses.asdict(snapshot)
    del facts["label"]
    scrubbed = Scrubber.for_this_user(env).scrub(facts)
    return json.dumps({"schema": SCHEMA, "rocmdoctor": __version__, **scrubbed}, indent=1)


@functools.cache
def adapter() -> "TypeAdapter[Snapshot]":
    from pydantic import TypeAdapter

    return TypeAdapter(Snapshot)


def parse_snapshot(data: bytes, label: str) -> Snapshot:
    from pydantic import ValidationError

    def refusal(why: str) -> InputError:
        fix = command("rocmdoctor snapshot -o machine.json")
        return InputError(f"{label} is not a rocmdoctor snapshot: {why}.", fix=fix)

    if len(data) > MAX_BYTES:
        raise refusal(f"it is larger than {MAX_BYTES >> 20} MiB")
    if data.lstrip().startswith(b"```"):
        raise refusal("it is still inside a Markdown code fence; remove the lines with ```")
    try:
        stored = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise refusal(
            f"it is not whole JSON ({error})" if data.strip() else "it is empty"
        ) from error
    if (
        not isinstance(stored, dict)
        or type(stored.get("schema")) is not int
        or "machine" not in stored
    ):
        raise refusal("it lacks 'schema' or 'machine'")
    if stored["schema"] != SCHEMA:
        message = f"{label} is a version {stored['schema']} snapshot; this reads version {SCHEMA}."
        raise InputError(message, fix="Upgrade rocmdoctor.")
    try:
        return adapter().validate_python({**stored, "label": label})
    except ValidationError as error:
        first = error.errors()[0]
        raise refusal(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def read_snapshots(
    paths: Iterable[Path], on_error: Callable[[InputError], None] | None = None
) -> list[Snapshot]:
    """Files, and the *.json files in or below folders. `on_error` lets it go on past a bad one."""
    files: list[Path] = []
    for path in paths:
        inside = sorted(filter(Path.is_file, path.rglob("*.json"))) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"{path} holds no .json snapshot.")
        files += inside
    snapshots = []
    for file in dict.fromkeys(files):
        try:
            with open(file, "rb") as stream:
                size = os.fstat(stream.fileno()).st_size or MAX_BYTES
                snapshots.append(parse_snapshot(stream.read(min(size, MAX_BYTES) + 1), str(file)))
        except InputError as error:
            if not on_error:
                raise
            on_error(error)
    return snapshots
