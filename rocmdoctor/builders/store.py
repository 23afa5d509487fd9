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


def named_build(name_or_id: str) -> Path | None:
    """A build's folder by its id (hip-1a2b3c4d), or the newest for a back end (hip)."""
    return next(
        (
            folder
            for folder in stored_builds()
            if name_or_id in (folder.name, folder.name.rpartition("-")[0])
        ),
        None,
    )


def find_build(name_or_id: str) -> Path | None:
    """The bin folder of a stored llama.cpp build."""
    folder = named_build(name_or_id)
    return folder / "bin" if folder and (folder / "bin").is_dir() else None


def stored_programs(*names: str) -> list[Path]:
    """From each stored build, newest first, the first of these programs that it has."""
    found = (
        next(filter(Path.is_file, (folder / "bin" / name for name in names)), None)
        for folder in stored_builds()
    )
    return list(filter(None, found))
