"""Building and removing never delete the user's files, and report what they could not do."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from rocmdoctor.store.builds import builds_folder
from tests.builders.toys import build_for_cpu, newest_build_output, write_tree
from tests.machines import write_files
from tests.support import doctor, doctor_without_rights

pytestmark = pytest.mark.usefixtures("cmake")

USER_FILES = {"model.gguf": "weights", "prompts/chat.txt": "Hello", "../notes.txt": "mine"}


@pytest.fixture
def tree(tmp_path):
    return write_tree(tmp_path / "tree")


@pytest.fixture
def stored(tree):
    """The bin folder of a stored build."""
    return Path(build_for_cpu(tree).json["artifact"])


def files_in(folder):
    return {path.name: path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_second_build_keeps_what_the_user_put_beside_the_programs(tree, stored):
    write_files(stored, USER_FILES)
    assert build_for_cpu(tree).json["artifact"] == str(stored)
    assert {name: (stored / name).read_text() for name in USER_FILES} == USER_FILES


def test_a_second_build_keeps_a_program_that_the_user_replaced(tree, stored):
    (stored / "llama-completion").write_text("patched")
    again = {build_for_cpu(tree).json["artifact"] for _ in range(2)}
    assert (len(again), newest_build_output()) == (1, "42")
    doctor("builds", "--remove", "all")
    assert files_in(builds_folder() / stored.parent.name) == {"llama-completion": "patched"}


@pytest.mark.parametrize("is_from_first_release", [False, True])
def test_removing_leaves_the_users_files_and_says_so(stored, is_from_first_release):
    if is_from_first_release:
        shutil.copyfile(
            Path(__file__).with_name("samples") / "build-1.json", stored.parent / "build.json"
        )
    time.sleep(0.02)  # File times are imprecise, so wait until new files get a later time.
    shutil.copy2(shutil.which("true"), stored / "llama-swap")
    write_files(stored, USER_FILES)
    result = doctor("builds", "--remove", stored.parent.name, "--json")
    assert (result.returncode, result.json["removed"], result.json["builds"]) == (
        0,
        [stored.parent.name],
        [],
    )
    (stored / "llama-swap").unlink()  # This raises an error if rocmdoctor deleted the file.
    assert files_in(stored.parent) == {Path(name).name: text for name, text in USER_FILES.items()}
    assert str(stored / "model.gguf") in result.json["findings"][0]["evidence"]


def test_an_unchanged_build_is_removed_completely(stored):
    assert doctor("builds", "--remove", "all", "--clean", "--json").ids == []
    assert not stored.parent.exists()
    assert list(Path(os.environ["XDG_CACHE_HOME"]).glob("rocmdoctor/*/[!.]*")) == []


def test_a_removal_that_fails_says_so_and_stops_no_later_build(tree, stored):
    stored.chmod(0o555)
    failed = doctor_without_rights("builds", "--remove", "all")
    assert (failed.returncode, "Removed" in failed.stdout) == (1, False)
    assert "llama-completion: Permission denied" in failed.text
    arguments = ("--source", write_tree(tree, answer=43), "--backend", "cpu", "--no-smoke")
    assert doctor_without_rights("build", *arguments).returncode == 0
    stored.chmod(0o755)
    assert len(doctor_without_rights("builds", "--remove", "all", "--json").json["removed"]) == 2


def test_what_the_first_release_failed_to_remove_is_left_alone(tree):
    write_files(builds_folder(), {".partial/cpu-1a2b3c4d/bin/model.gguf": "weights"})
    assert build_for_cpu(tree).returncode == 0
    assert files_in(builds_folder() / ".partial") == {"model.gguf": "weights"}


def test_cleaning_keeps_files_that_rocmdoctor_did_not_write(stored):
    cache = Path(os.environ["XDG_CACHE_HOME"], "rocmdoctor")
    kernels = next(cache.glob("kernels/cpu-*")).name
    unknown_files = {"work/a.txt": "1", "work/mine/b.txt": "2", f"kernels/{kernels}/c.txt": "3"}
    write_files(cache, unknown_files)
    result = doctor("builds", "--clean", "--json")
    assert (result.returncode, result.json["work_bytes"]) == (0, 0)
    assert sorted(path.name for path in cache.rglob("[!.]*") if path.is_file()) == [
        "a.txt",
        "b.txt",
        "c.txt",
    ]
    assert all(name in json.dumps(result.json["findings"]) for name in ("a.txt", "mine", "c.txt"))


def test_a_model_that_is_added_during_a_build_is_kept(tmp_path):
    write_models = "".join(
        f'file(WRITE ${{CMAKE_BINARY_DIR}}/{name}.gguf "weights")\n'
        for name in ("bin/a", "../source/b")
    )
    assert build_for_cpu(write_tree(tmp_path / "tree", extra=write_models)).returncode == 0
    doctor("builds", "--remove", "all", "--clean")
    models = Path(os.environ["XDG_CACHE_HOME"]).rglob("*.gguf")
    assert sorted(path.name for path in models) == ["a.gguf", "b.gguf"]


def test_user_files_in_the_configure_only_folder_are_kept(tree):
    folder = Path(build_for_cpu(tree, "--configure-only").json["artifact"])
    write_files(folder / "bin", USER_FILES)
    assert build_for_cpu(tree).returncode == 0
    for _ in range(2):
        assert doctor("builds", "--clean", "--remove", "all").returncode == 0
    assert {name: (folder / "bin" / name).read_text() for name in USER_FILES} == USER_FILES
    assert not (folder / "CMakeCache.txt").exists()


@pytest.mark.parametrize(
    ("name", "mode"), [("models", 0), ("models", 0o444), ("models/own.cmake", 0)]
)
def test_a_part_of_the_checkout_that_cannot_be_read_stops_no_build(tree, name, mode):
    write_files(tree, {"models/own.cmake": ""})
    (tree / name).chmod(mode)
    arguments = ("--source", tree, "--backend", "cpu", "--no-smoke", "--json")
    result = doctor_without_rights("build", *arguments)
    (tree / name).chmod(0o755)
    assert (result.returncode, result.json["findings"][0]["evidence"]) == (0, [str(tree / name)])
