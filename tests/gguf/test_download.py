"""A bad download is detected without reading all the weights."""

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
def model_file(tmp_path):
    """A model with random weights."""
    path = write_model(tmp_path / "m.gguf", SHAPE)
    size = read_model(path).weights_bytes
    with path.open("r+b") as file:
        file.seek(-size, os.SEEK_END)
        file.write(random.Random(1).randbytes(size))
    return path


def make_hole(path, start, size):
    subprocess.run(["fallocate", "-p", "-o", str(start), "-l", str(size), path], check=True)


def offset_and_size(path, name):
    tensors = read_model(path).tensors
    index = [tensor.name for tensor in tensors].index(name)
    return path.stat().st_size - sum(t.size for t in tensors[index:]), tensors[index].size


def model_error(path):
    result = doctor("check", "--model", path, "--json")
    errors = [f for f in result.json["findings"] if f["severity"] == "error"]
    assert (result.returncode, [f["id"] for f in errors]) == (1, ["model-invalid"])
    assert result.json["model"]["fit"]
    return errors[0]["message"]


def bytes_read_by(function):
    def bytes_read_so_far():
        with open("/proc/self/io") as counters:
            return int(counters.readline().split()[1])

    before = bytes_read_so_far()
    function()
    return bytes_read_so_far() - before


@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_a_preallocated_download_that_stopped_early(model_file, share):
    size = model_file.stat().st_size
    os.truncate(model_file, int(size * share))
    os.truncate(model_file, size)
    assert "never written" in model_error(model_file)


@pytest.mark.parametrize("gap", [(0.5, 1), (0.3, 0.6)])
def test_a_long_run_of_zeros_is_found_even_if_it_is_not_a_hole(model_file, gap):
    start, end = (int(model_file.stat().st_size * share) for share in gap)
    with model_file.open("r+b") as file:
        os.pwrite(file.fileno(), bytes(end - start), start)
    assert "never written" in model_error(model_file)


def test_a_download_that_has_only_the_header(model_file):
    start, size = offset_and_size(model_file, "token_embd.weight")[0], model_file.stat().st_size
    make_hole(model_file, start, size - start)
    assert "never written" in model_error(model_file)


@pytest.mark.parametrize("is_aligned", [True, False])
def test_a_missing_piece_is_found_wherever_it_is(model_file, is_aligned):
    data, chance = model_file.read_bytes(), random.Random(2)
    for _ in range(40):
        start = chance.randrange(MIB, len(data) - MIB)
        model_file.write_bytes(data)
        if is_aligned:
            start -= start % 16384
        make_hole(model_file, start, 256 << 10)
        with pytest.raises(InvalidModelError, match="never written"):
            read_model(model_file)


@pytest.mark.parametrize("ending", [".aria2", ".st", ".lftp-pget-status"])
def test_the_marker_file_of_a_download_tool_is_found(model_file, ending):
    model_file.with_name(model_file.name + ending).touch()
    model_file.with_name("link.gguf").symlink_to(model_file)
    assert f"m.gguf{ending}" in model_error(model_file)
    assert f"m.gguf{ending}" in model_error(model_file.with_name("link.gguf"))


@pytest.mark.parametrize("extra", ["half first", "one byte"])
def test_more_bytes_than_the_header_describes(model_file, extra):
    data = model_file.read_bytes()
    model_file.write_bytes(data[: len(data) // 2] + data if extra == "half first" else data + b"\n")
    message = model_error(model_file)
    assert f"{model_file.stat().st_size:,}" in message and f"{len(data):,}" in message


def test_later_shards_are_checked_too(lab, model_file):
    lab.run(
        "", "llama-gguf-split", "--split-max-tensors", "20", model_file, model_file.with_name("s")
    )
    first, second = sorted(model_file.parent.glob("s-*.gguf"))
    assert read_model(first)
    make_hole(second, MIB, MIB)
    assert model_error(first).startswith(second.name)


@pytest.mark.parametrize("zeros", ["a tensor", "the last rows", "rows in the middle"])
def test_real_zeros_that_are_stored_as_holes_are_accepted(model_file, zeros):
    start, size = offset_and_size(model_file, "blk.1.ffn_down.weight")
    row = SHAPE.feed_forward * 2
    first, count = {"a tensor": (0, 512), "the last rows": (400, 112)}.get(zeros, (37, 300))
    assert (first + count) * row <= size
    make_hole(model_file, start + first * row, count * row)
    assert model_file.stat().st_blocks * 512 < model_file.stat().st_size
    assert read_model(model_file).layers == SHAPE.layers


def test_a_reported_hole_that_contains_data_is_accepted(model_file, monkeypatch):
    """This simulates a network file system that has not fetched the file yet."""

    def all_is_hole(_descriptor, start, whence):
        if whence == os.SEEK_DATA:
            raise OSError
        return start

    monkeypatch.setattr(os, "lseek", all_is_hole)
    assert read_model(model_file).layers == SHAPE.layers


def test_only_a_few_kilobytes_beyond_the_header_are_read(model_file):
    start, _ = offset_and_size(model_file, "token_embd.weight")
    assert start < bytes_read_by(lambda: read_model(model_file)) < start + 8192
    make_hole(model_file, start + 1024 * 100, 1024 * 900)
    assert start < bytes_read_by(lambda: read_model(model_file)) < start + 16384


@pytest.mark.parametrize("command", ["check --model", "run --dry-run -- true -m"])
def test_a_model_larger_than_the_address_space(tmp_path, command):
    path = write_model(tmp_path / "m.gguf", replace(SHAPES["llama-8b"], eos=None))
    result = doctor_in_shell('ulimit -v 500000; "$@"', *command.split(), path)
    assert "model-eos-token" in result.text


def test_run_does_not_start_a_model_that_would_write_garbage(lab, model_file):
    model_file.with_name("m.gguf.aria2").touch()
    words = ("--", "main", "-m", model_file)
    declined = lab.doctor("gfx1031", "run", "--dry-run", *words)
    assert (declined.returncode, "model-invalid" in declined.stderr) == (125, True)
    by_variable = lab.doctor(
        "", "run", "--dry-run", "--", "main", env={"LLAMA_ARG_MODEL": model_file}
    )
    assert by_variable.returncode == 125
    forced = lab.doctor("gfx1031", "run", "--dry-run", "--force", *words)
    assert (forced.returncode, "=10.3.0" in forced.stderr) == (0, True)
    unidentified_program = lab.doctor(
        "gfx1031", "run", "--dry-run", "--", "sh", "get.sh", "-m", model_file
    )
    assert unidentified_program.returncode == 0
