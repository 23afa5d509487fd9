"""A bad download is told from a whole model without reading the weights."""

import os
import random
import subprocess
from dataclasses import replace

import pytest

from rocmdoctor.gguf.reader import InvalidModelError, read_model
from tests.gguf.shapes import SHAPES, Shape, write_model
from tests.support import doctor, doctor_in_shell

SHAPE = Shape(embedding=512, feed_forward=1408, vocabulary=4000)
MIB = 1 << 20


@pytest.fixture
def whole(tmp_path):
    """A model with random weights."""
    path = write_model(tmp_path / "m.gguf", SHAPE)
    size = read_model(path).weights_bytes
    with path.open("r+b") as file:
        file.seek(-size, os.SEEK_END)
        file.write(random.Random(1).randbytes(size))
    return path


def make_hole(path, start, size):
    subprocess.run(["fallocate", "-p", "-o", str(start), "-l", str(size), path], check=True)


def place_of(path, name):
    tensors = read_model(path).tensors
    index = [tensor.name for tensor in tensors].index(name)
    return path.stat().st_size - sum(t.size for t in tensors[index:]), tensors[index].size


def complaint(path):
    result = doctor("check", "--model", path, "--json")
    errors = [f for f in result.json["findings"] if f["severity"] == "error"]
    assert (result.returncode, [f["id"] for f in errors]) == (1, ["model-invalid"])
    assert result.json["model"]["fit"]
    return errors[0]["message"]


def bytes_read_by(function):
    def so_far():
        with open("/proc/self/io") as counters:
            return int(counters.readline().split()[1])

    before = so_far()
    function()
    return so_far() - before


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_a_download_that_stopped_after_the_file_was_given_its_size(whole, share):
    size = whole.stat().st_size
    os.truncate(whole, int(size * share))
    os.truncate(whole, size)
    assert "never written" in complaint(whole)


@pytest.mark.parametrize("gap", [(0.5, 1), (0.3, 0.6)])
def test_a_long_gap_is_found_even_where_it_is_no_hole(whole, gap):
    start, end = (int(whole.stat().st_size * share) for share in gap)
    with whole.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(end - start), start)
    assert "never written" in complaint(whole)


def test_a_download_of_which_only_the_header_came(whole):
    start, size = place_of(whole, "token_embd.weight")[0], whole.stat().st_size
    make_hole(whole, start, size - start)
    assert "never written" in complaint(whole)


@pytest.mark.parametrize("is_aligned", [True, False])
def test_a_missing_piece_is_found_wherever_it_is(whole, is_aligned):
    data, chance = whole.read_bytes(), random.Random(2)
    for _ in range(40):
        start = chance.randrange(MIB, len(data) - MIB)
        whole.write_bytes(data)
        make_hole(whole, start - start % 16384 * is_aligned, 256 << 10)
        with pytest.raises(InvalidModelError, match="never written"):
            read_model(whole)


@pytest.mark.parametrize("ending", [".aria2", ".st", ".lftp-pget-status"])
def test_a_downloaders_marker(whole, ending):
    whole.with_name(whole.name + ending).touch()
    whole.with_name("link.gguf").symlink_to(whole)
    assert f"m.gguf{ending}" in complaint(whole)
    assert f"m.gguf{ending}" in complaint(whole.with_name("link.gguf"))


@pytest.mark.parametrize("extra", ["half first", "one byte"])
def test_more_bytes_than_the_header_describes(whole, extra):
    data = whole.read_bytes()
    whole.write_bytes(data[: len(data) // 2] + data if extra == "half first" else data + b"\n")
    assert "more than its header describes" in complaint(whole)


def test_a_later_shard_is_looked_at_too(lab, whole):
    lab.run("", "llama-gguf-split", "--split-max-tensors", "20", whole, whole.with_name("s"))
    first, second = sorted(whole.parent.glob("s-*.gguf"))
    assert read_model(first)
    make_hole(second, MIB, MIB)
    assert complaint(first).startswith(second.name)


@pytest.mark.parametrize("zeros", ["a tensor", "the last rows", "rows in the middle"])
def test_true_zeros_that_a_file_system_keeps_as_holes_are_not_accused(whole, zeros):
    start, size = place_of(whole, "blk.1.ffn_down.weight")
    row = SHAPE.feed_forward * 2
    first, count = {"a tensor": (0, 512), "the last rows": (400, 112)}.get(zeros, (37, 300))
    assert (first + count) * row <= size
    make_hole(whole, start + first * row, count * row)
    assert whole.stat().st_blocks * 512 < whole.stat().st_size
    assert read_model(whole).layers == SHAPE.layers


def test_a_hole_that_holds_data_is_not_accused(whole, monkeypatch):
    """Simulated: a network file system that has not yet fetched the file."""

    def all_is_hole(_descriptor, start, whence):
        if whence == os.SEEK_DATA:
            raise OSError
        return start

    monkeypatch.setattr(os, "lseek", all_is_hole)
    assert read_model(whole).layers == SHAPE.layers


def test_only_a_few_kilobytes_beyond_the_header_are_read(whole):
    start, _ = place_of(whole, "token_embd.weight")
    assert start < bytes_read_by(lambda: read_model(whole)) < start + 8192
    make_hole(whole, start + 1024 * 100, 1024 * 900)
    assert start < bytes_read_by(lambda: read_model(whole)) < start + 16384


@pytest.mark.parametrize("command", ["check --model", "run --dry-run -- true -m"])
def test_a_model_larger_than_the_address_space(tmp_path, command):
    path = write_model(tmp_path / "m.gguf", replace(SHAPES["llama-8b"], eos=None))
    result = doctor_in_shell('ulimit -v 500000; "$@"', *command.split(), path)
    assert "model-eos-token" in result.text


def test_run_does_not_start_a_model_that_would_write_garbage(lab, whole):
    whole.with_name("m.gguf.aria2").touch()
    words = ("--", "main", "-m", whole)
    declined = lab.doctor("gfx1031", "run", "--dry-run", *words)
    assert (declined.returncode, "model-invalid" in declined.stderr) == (125, True)
    by_variable = lab.doctor("", "run", "--dry-run", "--", "main", env={"LLAMA_ARG_MODEL": whole})
    assert by_variable.returncode == 125
    forced = lab.doctor("gfx1031", "run", "--dry-run", "--force", *words)
    assert (forced.returncode, "=10.3.0" in forced.stderr) == (0, True)
    on_a_guess = lab.doctor("gfx1031", "run", "--dry-run", "--", "sh", "get.sh", "-m", whole)
    assert on_a_guess.returncode == 0
