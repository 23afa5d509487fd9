import hashlib
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from rocmdoctor.binaries.blob import Blob
from rocmdoctor.builders.package import archive
from rocmdoctor.builders.package.archive import Edit
from tests.builders.package.helpers import edited, unpack

MIB = 1 << 20


@settings(max_examples=40)
@given(st.data(), st.sampled_from([0, 1, 511, 4096, 20_000, 2 * MIB + 8192]))
def test_tarfile_reads_back_the_edited_bytes(data, size):
    original = (bytes(range(1, 252)) * (size // 251 + 1))[:size]
    places = st.integers(0, size) | st.integers(0, size // 4096).map(lambda page: page * 4096)
    cuts = sorted(data.draw(st.lists(places, max_size=8)))
    edits, expected = [], bytearray(original)
    for start, end in zip(cuts[::2], cuts[1::2], strict=False):
        new = data.draw(st.binary(max_size=min(end - start, 40)))
        edits.append(Edit(start, end - start, new))
        expected[start:end] = new.ljust(end - start, b"\0")
    assert edited(Blob.of(original), edits[::-1]) == expected


def test_gnu_tar_keeps_holes_even_at_the_end_and_under_a_long_name(tmp_path):
    name = "lib/" + "é long name " * 12
    edits = [Edit(100, 4 * MIB, b"new"), Edit(5 * MIB, 3 * MIB)]
    with (tmp_path / "a").open("wb") as stream, archive.writing(stream, "top") as writer:
        writer.add_file(name, Blob(io.BytesIO(b"x" * 8 * MIB), 0, 8 * MIB), edits)
        writer.add_bytes("after", b"intact")
    folder = unpack(tmp_path / "a", tmp_path / "out")
    content = (folder / name).read_bytes()
    assert content == (
        b"x" * 100 + b"new".ljust(4 * MIB, b"\0") + b"x" * (MIB - 100) + bytes(3 * MIB)
    )
    assert (folder / name).stat().st_blocks * 512 < 1.1 * MIB
    assert writer.files[0].sha256 == hashlib.sha256(content).hexdigest()
    assert (folder / "after").read_bytes() == b"intact"
