import contextlib
import os
import struct

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.binaries.blob import Blob
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.machine import Machine
from rocmdoctor.gguf.header import HeaderError, parse_header
from rocmdoctor.gguf.lookalikes import identify
from rocmdoctor.gguf.reader import InvalidModelError, read_model
from rocmdoctor.runtime.fit.options import fit_options
from rocmdoctor.runtime.fit.placement import fit_model
from tests.gguf.shapes import Shape, Type, write_model

LITTLE = Shape(layers=2, embedding=32, feed_forward=32, heads=1, kv_heads=1, vocabulary=260)


@pytest.fixture
def path(tmp_path):
    return write_model(tmp_path / "m.gguf")


@pytest.fixture(scope="module")
def little_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("little") / "m.gguf", LITTLE).read_bytes()


def patch(path, after, skip, layout, value):
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, data.index(after) + len(after) + skip, value)
    path.write_bytes(data)


def error_text(path):
    with pytest.raises(InvalidModelError) as caught:
        read_model(path)
    finding = caught.value.finding
    assert finding.id == "model-invalid"
    assert finding.fix
    return f"{finding.message} {finding.fix}"


@pytest.mark.parametrize("kind", [Type.F16, Type.Q4_K, Type.IQ2_XS, Type.MXFP4])
@pytest.mark.parametrize("version", [2, 3])
def test_reads_what_the_gguf_package_reads(tmp_path, kind, version):
    path = write_model(tmp_path / "m.gguf", Shape(type=kind, vocabulary=300), merges=10)
    patch(path, b"GGUF", 0, "<I", version)
    model = read_model(path)
    assert model.tensors == tuple(
        (t.name, tuple(t.shape), t.tensor_type.name, t.n_bytes)
        for t in gguf.GGUFReader(path).tensors
    )
    assert (model.architecture, model.layers, model.vocabulary) == ("llama", 4, 300)
    assert (model.eos_token, model.eos_type) == (2, 3)


@pytest.mark.parametrize(
    ("content", "problem", "fix"),
    [
        (b"", "empty", "Download"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\n", "LFS", "lfs pull"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><html>", "HTML page", "/resolve/"),
        (b"Invalid username or password.", "Invalid username", "token"),
        (struct.pack("<Q", 60) + b'{"__metadata__":', "safetensors", "convert_hf_to_gguf.py"),
        (b"tjgg\3\0\0\0", "old ggml", "convert_llama_ggml_to_gguf.py"),
        (b"lmgg\0\x7d\0\0", "old ggml", "convert_llama_ggml_to_gguf.py"),
        (b"PK\3\4\0\0", "PyTorch", "convert_hf_to_gguf.py"),
        (b"\x1f\x8b\x08", "compressed", "Unpack"),
        (bytes(4096), "zeros", "Download"),
        (b"\x7fELF\2\1", "7f 45 4c 46", "Download"),
        (b"GGUF", "past the end", "Download"),
        (b"GGUF\1\0\0\0", "version 1", "convert"),
        (b"GGUF\0\0\0\3", "big-endian", "convert"),
    ],
)
def test_a_file_that_is_not_a_model_is_identified(tmp_path, content, problem, fix):
    (tmp_path / "m.gguf").write_bytes(content)
    text = error_text(tmp_path / "m.gguf")
    assert problem in text
    assert fix in text


def test_one_missing_byte_is_a_truncated_file(path):
    size = path.stat().st_size
    os.truncate(path, size - 1)
    text = error_text(path)
    assert "truncated" in text and f"{size - 1:,}" in text and f"{size:,}" in text


def test_the_fix_for_a_first_piece_joins_the_pieces(path):
    os.truncate(path, 1 << 20)
    assert f"cat {path}.part* > {path}" in error_text(path.rename(f"{path}.part1of2"))


@pytest.mark.parametrize(
    ("after", "skip", "layout", "value", "problem"),
    [
        (b"GGUF", 4, "<Q", 1 << 60, "number of tensors"),
        (b"GGUF", 4, "<Q", 5000, "damaged"),
        (b"GGUF", 4, "<Q", 5, "the 5 tensors"),
        (b"GGUF", 12, "<Q", 1 << 40, "settings"),
        (b"GGUF", 12, "<Q", 500, "damaged"),
        (b"GGUF", 20, "<Q", 1 << 63, "length of a name"),
        (b"general.architecture", 0, "<I", 77, "type 77"),
        (b"general.architecture", 4, "<Q", 1 << 27, "past the end"),
        (b"tokenizer.ggml.tokens", 8, "<Q", 1 << 32, "items"),
        (b"tokenizer.ggml.tokens", 8, "<Q", 1 << 22, "past the end"),
        (b"tokenizer.ggml.tokens", 16, "<Q", (1 << 64) - 1, "past the end"),
        (b"tokenizer.ggml.tokens", 4, "<I", 9, "type 9"),
        (b"llama.block_count", 4, "<I", 1 << 31, "layers"),
        (b"token_embd.weight", 0, "<I", 5, "dimensions"),
        (b"token_embd.weight", 4, "<Q", 1 << 62, "does not start"),
        (b"token_embd.weight", 20, "<I", 31, "Q4_0_4_4"),
        (b"token_embd.weight", 20, "<I", 1 << 20, "type number"),
    ],
)
def test_refuses_a_header_with_a_wrong_value(path, after, skip, layout, value, problem):
    patch(path, after, skip, layout, value)
    assert problem in error_text(path)


def test_the_size_of_an_unknown_type_comes_from_the_next_offset(path):
    size = read_model(path).weights_bytes
    patch(path, b"token_embd.weight", 20, "<I", 140)
    model = read_model(path)
    assert (model.weights_bytes, model.unknown_types) == (size, (140,))


def test_a_projector_or_an_adapter_is_not_a_model(tmp_path):
    assert "--mmproj" in error_text(write_model(tmp_path / "p.gguf", Shape("clip")))
    adapter = write_model(tmp_path / "a.gguf", more=lambda writer: writer.add_type("adapter"))
    assert "--lora" in error_text(adapter)


def test_a_path_that_is_not_a_file_is_bad_input(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in ("pipe", "absent", ""):
        with pytest.raises(InputError):
            read_model(tmp_path / name)


def test_split_files(lab, path, tmp_path):
    lab.run("", "llama-gguf-split", "--split-max-tensors", "15", path, tmp_path / "s")
    first, second, third = sorted(tmp_path.glob("s-*.gguf"))
    assert read_model(first).tensors == read_model(path).tensors
    assert str(first) in error_text(second)

    os.truncate(third, third.stat().st_size - 100)
    assert f"{third.name} is truncated" in error_text(first)
    third.replace(second)
    assert f"{third.name} is missing" in error_text(first)
    os.link(second, third)
    os.truncate(second, second.stat().st_size + 100)
    assert "is not shard 2" in error_text(first)
    assert "NAME-00001-of-00003.gguf" in error_text(first.rename(tmp_path / "renamed.gguf"))


@given(st.data())
def test_every_truncation_is_detected(little_model, data):
    size = data.draw(st.integers(4, 8000) | st.integers(4, len(little_model) - 1))
    with contextlib.suppress(HeaderError):
        assert parse_header(Blob.of(little_model[:size])).file_bytes > size


@given(st.lists(st.tuples(st.integers(4, 700) | st.integers(4, 8000), st.binary(max_size=4))))
def test_a_damaged_header_is_refused_or_gives_a_valid_fit(little_model, tmp_path_factory, changes):
    damaged = bytearray(little_model)
    for at, replacement in changes[:3]:
        damaged[at : at + len(replacement)] = replacement
    path = tmp_path_factory.getbasetemp() / "damaged.gguf"
    path.write_bytes(damaged)
    with contextlib.suppress(InvalidModelError):
        model = read_model(path)
        assert model.weights_bytes <= len(damaged)
        assert fit_model(model, fit_options(LlamaArgs()), Machine(), []).devices[0].kv_bytes >= 0


@given(st.binary(max_size=64))
def test_any_first_bytes_give_a_problem_and_a_fix(head):
    assert all(identify("m.gguf", head))
