"""The GPU code in files, folders and wheels."""

import os
from collections.abc import Callable, Iterable, Iterator

from rocmdoctor.binaries.code import MAGICS, read_code
from rocmdoctor.errors import InputError, from_os_error
from rocmdoctor.facts.program import CodeFile

MAX_WHEEL_BYTES = 64 << 30
MAX_EXPANSION = 250  # Real libraries shrink about tenfold; deflate's own limit is 1,032.
_SMALL_MEMBER_BYTES = 64 << 20

OnError = Callable[[InputError], None]


def _raise(error: InputError) -> None:
    raise error


def scan(paths: Iterable[str | os.PathLike[str]], on_error: OnError = _raise) -> list[CodeFile]:
    """A row for each file with GPU code. `on_error` may let the scan go on past a bad file."""
    found: list[CodeFile | None] = []
    for path in (os.fspath(path) for path in paths):
        for file in _files_under(path, on_error) if os.path.isdir(path) else [path]:
            try:
                is_wheel = file.endswith((".whl", ".zip")) and os.path.isfile(file)
                found += _scan_wheel(file, on_error) if is_wheel else [read_code(file, os.environ)]
            except InputError as error:
                on_error(error)
            except OSError as error:
                on_error(_unreadable(error))
    return [file for file in found if file]


def _unreadable(error: OSError) -> InputError:
    finding = from_os_error(error).finding
    return InputError(finding.message, fix=finding.fix)


def _files_under(folder: str, on_error: OnError) -> Iterator[str]:
    """Each file once, by its own name rather than a link's."""
    paths: list[str] = []
    for parent, _, names in os.walk(folder, onerror=lambda error: on_error(_unreadable(error))):
        paths += filter(os.path.isfile, (os.path.join(parent, name) for name in names))
    by_file = {os.path.realpath(path): path for path in sorted(paths, key=os.path.islink)[::-1]}
    yield from sorted(by_file.values())


def _scan_wheel(path: str, on_error: OnError) -> Iterator[CodeFile | None]:
    import shutil
    import tempfile
    import zipfile
    import zlib

    damage = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)
    try:
        with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory() as folder:
            unpacked_size = sum(member.file_size for member in wheel.infolist())
            room = max(os.path.getsize(path) * MAX_EXPANSION, _SMALL_MEMBER_BYTES)
            if unpacked_size > min(room, MAX_WHEEL_BYTES):
                raise InputError(
                    f"{path} claims to unpack to {unpacked_size:,} bytes; the limits are "
                    f"{MAX_WHEEL_BYTES >> 30} GiB and {MAX_EXPANSION} times its size."
                )
            copy = os.path.join(folder, "member")  # A member's own name never reaches the disk.
            for member in wheel.infolist():
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise InputError(f"{path} is compressed in a way that wheels are not.")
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
    except damage as error:
        raise InputError(
            f"{path} is truncated or corrupt: {error}.", fix="Download it again."
        ) from error
