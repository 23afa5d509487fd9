"""Finds finished builds. `run` calls this, so it reads no records and imports little."""

from pathlib import Path

import platformdirs

from rocmdoctor.binaries.provenance import RECORD


def builds_folder() -> Path:
    return platformdirs.user_data_path("rocmdoctor") / "builds"


def stored_builds() -> list[Path]:
    """The folders of all finished builds, newest first by the time on their records."""
    dated = []
    for record in builds_folder().glob(f"[!.]*/{RECORD}"):
        try:
            dated.append((record.stat().st_mtime_ns, record.parent))
        except OSError:  # Removed meanwhile.
            continue
    return [folder for _, folder in sorted(dated, reverse=True)]


def named_builds(name_or_id: str) -> list[Path]:
    """The folder of the build with that id, or those of a back end such as hip, newest first."""
    return [f for f in stored_builds() if name_or_id in (f.name, f.name.rpartition("-")[0])]


def find_builds(name_or_id: str) -> list[Path]:
    """The bin folders of those builds. A wheel has none."""
    return [folder / "bin" for folder in named_builds(name_or_id) if (folder / "bin").is_dir()]


def stored_programs(*names: str) -> list[Path]:
    """From each stored build, newest first, the first of these programs that it has."""
    found = (
        next(filter(Path.is_file, (folder / "bin" / name for name in names)), None)
        for folder in stored_builds()
    )
    return list(filter(None, found))
