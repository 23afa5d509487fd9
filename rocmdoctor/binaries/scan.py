"""The GPU code in files, folders and wheels."""

import os
from collections.abc import Callable, Iterable, Iterator

from rocmdoctor.binaries.code import MAGICS, read_code
from rocmdoctor.facts.errors import InputError, from_os_error
from rocmdoctor.facts.program import CodeFile

MAX_WHEEL_BYTES = 64 << 30
# Real libraries compress to about a tenth of their size. Deflate can reach a factor of 1,032.
MAX_EXPANSION = 250
_SMALL_MEMBER_BYTES = 64 << 20

OnError = Callable[[InputError], None]


def _raise(error: InputError) -> None:
    raise error


def scan(paths: Iterable[str | os.PathLike[str]], on_error: OnError = _raise) -> list[CodeFile]:
    """The files that contain GPU code. If `on_error` does not raise, a bad file is skipped."""
    found: list[CodeFile | None] = []
    for path in (os.fspath(path) for path in paths):
        for file in _files_under(path, on_error) if os.path.isdir(path) else [path]:
            try:
                is_wheel = file.endswith((".whl", ".zip")) and os.path.isfile(file)
                found += _scan_wheel(file, on_error) if is_wheel else [read_code(file, os.environ)]
            except InputError as error:
                on_error(error)
            except OSError as error:
                on_error(_as_input_error(error))
    return [file for file in found if file]


def _as_input_error(error: OSError) -> InputError:
    finding = from_os_error(error).finding
    return InputError(finding.message, fix=finding.cure)


def _files_under(folder: str, on_error: OnError) -> Iterator[str]:
    """Yields each file once. A file's own name is preferred to a symbolic link to it."""
    paths: list[str] = []
    for parent, _, names in os.walk(folder, onerror=lambda error: on_error(_as_input_error(error))):
        paths += filter(os.path.isfile, (os.path.join(parent, name) for name in names))
    by_file = {os.path.realpath(path): path for path in sorted(paths, key=os.path.islink)[::-1]}
    yield from sorted(by_file.values())


def _scan_wheel(path: str, on_error: OnError) -> Iterator[CodeFile | None]:
    import shutil
    import tempfile
    import zipfile
    import zlib

    archive_errors = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
    try:
        with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory() as folder:
            unpacked_size = sum(member.file_size for member in wheel.infolist())
            max_size = max(os.path.getsize(path) * MAX_EXPANSION, _SMALL_MEMBER_BYTES)
            if unpacked_size > min(max_size, MAX_WHEEL_BYTES):
                raise InputError(
                    f"{path} is too large to read: it would unpack to {unpacked_size:,} bytes. "
                    f"The limits are {MAX_WHEEL_BYTES >> 30} GiB and {MAX_EXPANSION} times "
                    "the size of the file."
                )
            # A name in the archive could lead outside the folder, so a fixed name is used.
            copy = os.path.join(folder, "member")
            for member in wheel.infolist():
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise InputError(f"{path} uses a compression method that wheels do not use.")
                with wheel.open(member) as stream:
                    if not (start := stream.read(32)).startswith(MAGICS):
                        continue
                    with open(copy, "wb") as file:
                        file.write(start)
                        shutil.copyfileobj(stream, file, 1 << 20)
                try:
                    yield read_code(copy, shown_as=f"{path}/{member.filename}")
                except InputError as error:
                    on_error(error)
    except archive_errors as error:
        raise InputError(
            f"{path} is truncated or corrupt: {error}.", fix="Download the file again."
        ) from error
