"""A build is reused only if its headers and tools have the same contents, whatever their dates."""

import os
import shutil
from pathlib import Path

import pytest

from tests.builders.toys import (
    build_for_cpu,
    compile_commands,
    newest_build_output,
    write_tool,
    write_tree,
)
from tests.machines import write_files
from tests.support import doctor, execute

# A short form of ggml's rule: if SOURCE_DATE_EPOCH is set, SIMD is off by default.
SIMD_RULE = """
if (NOT DEFINED ENV{SOURCE_DATE_EPOCH})
    add_compile_options(-DWITH_SIMD)
endif()
"""


def install_with_old_date(path, text):
    write_files(path.parent, {path.name: text}, 0o755)
    os.utime(path, (1e9, 1e9))


@pytest.mark.parametrize(
    ("generator", "change"),
    [("make", "the file"), ("ninja", "the file"), ("make", "a link"), ("ninja", "a new header")],
)
def test_objects_are_rebuilt_if_a_header_changes(
    cmake, require, warm_kernels, tmp_path, generator, change
):
    require(shutil.which(generator), f"no {generator} on PATH")
    (tmp_path / "path").mkdir()
    for tool in ("cmake", "c++", "as", "ld", "uname", generator):
        (tmp_path / "path" / tool).symlink_to(shutil.which(tool))
    env = {"PATH": tmp_path / "path"}
    for version in (1, 2):
        install_with_old_date(tmp_path / f"sdk {version}/value.h", f"#define VALUE {version}\n")
    (first := tmp_path / "first").mkdir()
    (sdk := tmp_path / "the sdk").symlink_to("sdk 1")
    tree = write_tree(tmp_path / "tree", extra=f'include_directories(SYSTEM "{first}" "{sdk}")')
    (tree / "ggml/ggml.cpp").write_text("#include <value.h>\nint answer() { return VALUE; }\n")
    assert (build_for_cpu(tree, env=env).returncode, newest_build_output()) == (0, "1")
    (compiled,) = Path(os.environ["XDG_CACHE_HOME"]).glob("rocmdoctor/work/**/ggml.cpp.o")
    compiled_at = compiled.stat().st_mtime_ns
    assert (build_for_cpu(tree, env=env).returncode, compiled.stat().st_mtime_ns) == (
        0,
        compiled_at,
    )

    if change == "the file":
        install_with_old_date(sdk / "value.h", "#define VALUE 2\n")
    elif change == "a new header":
        install_with_old_date(first / "value.h", "#define VALUE 2\n")
    else:
        sdk.unlink()
        sdk.symlink_to("sdk 2")
    assert (build_for_cpu(tree, env=env).returncode, newest_build_output()) == (0, "2")


@pytest.mark.parametrize("target", ["cpu", "gfx1030", "sm_86"])
def test_the_kernel_library_is_rebuilt_if_a_header_changes(request, cc, tmp_path, target):
    run = doctor
    if target == "gfx1030":
        lab = request.getfixturevalue("lab")
        run = lambda *arguments, **options: lab.doctor("", *arguments, **options)  # noqa: E731
    elif target == "sm_86":
        request.getfixturevalue("nvcc")
    arguments, env = ("build", "--target", target, "--no-smoke", "--json"), {"CPATH": tmp_path}
    install_with_old_date(tmp_path / "stdint.h", "#include_next <stdint.h>\n")
    assert [run(*arguments, env=env).json["cached"] for _ in range(2)] == [False, True]
    install_with_old_date(tmp_path / "stdint.h", "#error this is broken..\n")
    assert run(*arguments, env=env).returncode == 1


@pytest.mark.parametrize("tool", ["c++", "as"])
def test_the_kernel_library_is_rebuilt_if_a_tool_changes_but_keeps_size_and_date(
    cc, tmp_path, tool
):
    real, env = shutil.which(tool), {"PATH": write_tool(tmp_path, tool, "")}
    cached = []
    for version in (1, 1, 2):
        install_with_old_date(tmp_path / tool, f'#!/bin/sh\nexec {real} "$@" # {version}\n')
        cached.append(
            doctor("build", "--target", "cpu", "--no-smoke", "--json", env=env).json["cached"]
        )
    assert cached == [False, True, False]


def test_objects_are_rebuilt_if_the_c_compiler_changes(cmake, warm_kernels, tmp_path):
    tree = write_tree(
        tmp_path / "tree", extra="enable_language(C)\nadd_library(v v.c)\nlink_libraries(v)"
    )
    (tree / "v.c").write_text("int value(void) { return VALUE; }")
    (tree / "main.cpp").write_text(
        '#include <stdio.h>\nextern "C" int value();\nint main() { printf("%d", value()); }'
    )
    for version in ("1", "2"):
        install_with_old_date(tmp_path / "mycc", f'#!/bin/sh\nexec cc -DVALUE={version} "$@"\n')
        assert (
            build_for_cpu(tree, env={"CC": tmp_path / "mycc"}).returncode,
            newest_build_output(),
        ) == (
            0,
            version,
        )


def test_source_date_epoch_does_not_turn_simd_off(cmake, warm_kernels, tmp_path):
    tree, env = write_tree(tmp_path / "tree", extra=SIMD_RULE), {"SOURCE_DATE_EPOCH": 315532800}
    folder = build_for_cpu(tree, "--configure-only", env=env).json["artifact"]
    assert "WITH_SIMD" in compile_commands(folder)
    printed = doctor(
        "build", "--source", tree, "--target", "cpu", "--dry-run", cwd=tmp_path, env=env
    )
    execute(["sh", "-ec", printed.stdout], cwd=tmp_path, env=env)
    assert "WITH_SIMD" in compile_commands(tmp_path / "build-cpu")
