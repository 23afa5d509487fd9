"""A machine's facts in one JSON file, which gives the same verdict anywhere."""

import dataclasses
import functools
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rocmdoctor import __version__
from rocmdoctor.errors import InputError
from rocmdoctor.facts.machine import Machine
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import command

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
    from rocmdoctor.scrubbing.scrubber import Scrubber, strings_in

    facts = dataclasses.asdict(snapshot)
    del facts["label"]
    scrubbed = Scrubber.for_report(strings_in(facts), env).facts(facts)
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
        raise refusal("it lacks the field 'schema' or the field 'machine'")
    if stored["schema"] != SCHEMA:
        message = f"{label} is a version {stored['schema']} snapshot; this reads version {SCHEMA}."
        raise InputError(message, fix="Upgrade rocmdoctor.")
    try:
        return adapter().validate_python({**stored, "label": label})
    except ValidationError as error:
        first = error.errors()[0]
        raise refusal(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def read_snapshot(path: Path) -> Snapshot:
    return parse_snapshot(_read_bounded(path), str(path))


def is_snapshot(path: Path) -> bool:
    """Whether the file holds one snapshot, of any version, and nothing else."""
    try:
        stored = json.loads(_read_bounded(path))
    except (ValueError, RecursionError):
        return False
    return isinstance(stored, dict) and stored.keys() >= {"schema", "rocmdoctor", "machine"}


def _read_bounded(path: Path) -> bytes:
    with open(path, "rb") as stream:
        size = os.fstat(stream.fileno()).st_size or MAX_BYTES
        return stream.read(min(size, MAX_BYTES) + 1)
