"""Which Tensile files rocBLAS can use, and how it fails without them."""

import struct

import pytest

from rocmdoctor import assess
from rocmdoctor.binaries.tensile import rocblas_folder
from tests import formats
from tests.binaries.containers import write_tensile_files
from tests.machines import llama, machine

GFX1030 = formats.code_object(0x36)
WITH_SECTION_TABLE = (
    GFX1030[:40] + struct.pack("<Q", 64) + GFX1030[48:60] + struct.pack("<HH", 2, 1)
)


@pytest.mark.parametrize(
    ("name", "content", "crashes"),
    [
        ("*.co", GFX1030, False),
        ("*.co", formats.plain_bundle("gfx1030"), False),
        ("*.co", formats.code_object(0x41), True),
        ("*.co", b"<html>Not Found</html>", True),
        ("*.co", WITH_SECTION_TABLE + bytes(128), True),
        ("Kernels.so*", b"", False),
        ("Kernels.so*", WITH_SECTION_TABLE, True),
    ],
    ids=["sound", "bundle", "other target", "text", "zeros", "empty helper", "helper cut short"],
)
def test_what_a_code_file_holds_decides_whether_rocblas_crashes(tmp_path, name, content, crashes):
    (folder := tmp_path / "rocblas/library").mkdir(parents=True)
    write_tensile_files(folder, "gfx1030")
    next(folder.glob(name)).write_bytes(content)
    found = rocblas_folder(str(tmp_path), "rocblas/library", {})
    assert found.incomplete == (("gfx1030",) if crashes else ())


def test_with_hip_7_a_rocblas_that_lacks_the_target_aborts_with_the_tensile_error():
    program = llama("gfx1031", blas="gfx1030", hip="7.2")
    prediction = assess(machine("gfx1031"), program).prediction
    assert prediction.error == "rocBLAS error: Cannot read TensileLibrary.dat"
