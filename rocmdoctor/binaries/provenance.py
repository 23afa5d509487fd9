"""Finds what rocmdoctor recorded about a program when it built it."""

import glob
import json
import os
from typing import Any

from rocmdoctor.probes.files import read_text

RECORD = "build.json"


def stored_build_of(path: str) -> str | None:
    """The folder of the stored build that a file, or an installed llama_cpp, came from."""
    artifact = _wheel_of(path) if os.path.isdir(path) else os.path.dirname(os.path.realpath(path))
    folder, name = os.path.split(artifact)
    return folder if name and _fields_of(folder, RECORD).get("artifact") == name else None


def wrong_results_on(path: str) -> tuple[str, ...]:
    """The chips on which the smoke test of the program's build gave wrong numbers."""
    folder = stored_build_of(path)
    chips = _fields_of(folder, RECORD).get("wrong_results_on") if folder else None
    return tuple(map(str, chips)) if isinstance(chips, list) else ()


def _wheel_of(package: str) -> str:
    """pip notes the file that it installed a wheel from (PEP 610)."""
    import urllib.parse

    site, name = os.path.split(os.path.abspath(package))
    for folder in glob.glob(os.path.join(glob.escape(site), f"{glob.escape(name)}*.dist-info")):
        if (url := str(_fields_of(folder, "direct_url.json").get("url"))).startswith("file://"):
            return urllib.parse.unquote(url.removeprefix("file://"))
    return ""


def _fields_of(folder: str, name: str) -> dict[str, Any]:
    """Empty where the file is absent, or is another program's file of the same name."""
    try:
        fields = json.loads(read_text(os.path.join(folder, name)) or "{}")
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}
