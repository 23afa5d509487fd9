"""Each parser with samples to mutate, for the property tests and the fuzzer alike."""

import dataclasses
import io
import json
import os
import sys
import tempfile
import tomllib
import zipfile
from collections.abc import Callable
from pathlib import Path

from rocmdoctor.binaries.blob import Blob
from rocmdoctor.binaries.code import read_code
from rocmdoctor.binaries.loader import read_dynamic
from rocmdoctor.binaries.scan import scan
from rocmdoctor.checks.logs.diagnose import diagnose
from rocmdoctor.checks.verdict import assess
from rocmdoctor.cli.markdown import finding_blocks, report_text
from rocmdoctor.cli.verdict_json import verdict_json
from rocmdoctor.cli.verdict_view import verdict_blocks
from rocmdoctor.errors import InputError
from rocmdoctor.facts.llama_args import LlamaArgs
from rocmdoctor.gguf.header import parse_header
from rocmdoctor.model_review import review_model
from rocmdoctor.probes.log_file import read_log
from rocmdoctor.probes.machine import probe
from rocmdoctor.probes.nvidia import parse_nvidia_smi
from rocmdoctor.probes.offload_arch import parse_offload_arch
from rocmdoctor.probes.rocminfo import parse_rocminfo
from rocmdoctor.snapshot import parse_snapshot
from tests import formats, machines
from tests.gguf.shapes import Shape, write_model
from tests.support import REPO

SAMPLES = REPO / "tests/samples"


@dataclasses.dataclass
class Parser:
    read: Callable
    samples: list

    def feed(self, data, folder):
        """Any other exception is the bug that is looked for."""
        try:
            self.read(data, folder)
        except InputError:
            return "refused"
        return "read"


def from_file(reader, name="input"):
    def read(data, folder):
        (folder / name).write_bytes(data)
        reader(folder / name)

    return read


def judge(machine, program):
    verdict = assess(machine, program)
    assert not any(finding.message.startswith("Could not check") for finding in verdict.findings)
    json.dumps(verdict_json(verdict), default=dataclasses.asdict)
    assert report_text(verdict_blocks(verdict)).replace("\n", "").isprintable()


def read_snapshot(data, _):
    stored = parse_snapshot(data, "input")
    judge(stored.machine, stored.program or stored.installed)


def read_sysfs(data, folder):
    root = folder / "root"
    if not root.exists():
        machines.make_root(root, "gfx1031")
    node = root / "sys/class/kfd/kfd/topology/nodes/1"
    others = (
        "proc/meminfo",
        "proc/self/cgroup",
        "proc/cmdline",
        "sys/class/drm/renderD128/device/revision",
    )
    for path in (
        node / "properties",
        node / "mem_banks/0/properties",
        *(root / name for name in others),
    ):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(data)
    judge(probe(root, {}), machines.llama())


def read_tool_output(data, _):
    text = data.decode(errors="replace")
    gpus = [*parse_rocminfo(text), *parse_offload_arch(text), *parse_nvidia_smi(text)[0]]
    judge(dataclasses.replace(machines.machine(""), gpus=tuple(gpus)), machines.llama())


def read_gguf(data, folder):
    (folder / "m.gguf").write_bytes(data)
    os.truncate(folder / "m.gguf", 1 << 24)  # Room for the weights, so that the header is believed.
    verdict = assess(machines.machine("gfx1100"), machines.llama())
    json.dumps(review_model(folder / "m.gguf", LlamaArgs(), verdict, launching=False).summary)


def read_pasted_log(path):
    findings = diagnose(read_log(str(path)))
    assert report_text(finding_blocks(findings)).replace("\n", "").isprintable()


def gguf_header():
    with tempfile.TemporaryDirectory() as folder:
        path = write_model(Path(folder, "m.gguf"), Shape(layers=1, vocabulary=8))
        return path.read_bytes()[: parse_header(Blob.of(path.read_bytes())).offsets[0]]


def sample_logs():
    samples = tomllib.loads((REPO / "tests/checks/logs/samples.toml").read_text())
    return [log.encode() for _, log, *_ in samples.values()]


def wheel_of(member):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as wheel:
        wheel.writestr(zipfile.ZipInfo("a/lib.so"), member, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def start_of_python():
    with open(sys.executable, "rb") as file:
        return file.read(1 << 15)


_BUNDLE = formats.plain_bundle("gfx1030", "gfx90a:xnack-")
_PACKED = [formats.compressed_bundle(_BUNDLE, v, method) for v in (1, 2, 3) for method in (0, 1)]
_FATBIN = formats.fatbin(
    formats.fatbin_entry(2, 86), formats.fatbin_group(90), formats.fatbin_entry(1, 80)
)
_ELF = formats.elf_with({".hip_fatbin": _BUNDLE})
_PROPERTIES = b"simd_count 80\ngfx_target_version 100301\ndrm_render_minor 128\nlocation_id 768\n"
_PROPERTIES += b"unique_id 77\nheap_type 1\nsize_in_bytes 999\nMemTotal: 8 kB\n0::/a/b\n"

PARSERS = {
    "elf": Parser(
        from_file(lambda path: (read_code(path), read_dynamic(str(path)))),
        [_ELF, formats.code_object(), formats.kpack_library("x", "a.kpack"), start_of_python()],
    ),
    "bundles": Parser(
        from_file(read_code), [_BUNDLE, *_PACKED, formats.kpack_archive({"x#0": ["gfx900"]})]
    ),
    "fatbin": Parser(from_file(read_code), [_FATBIN, formats.elf_with({".nv_fatbin": _FATBIN})]),
    "wheel": Parser(from_file(lambda path: scan([path]), "input.whl"), [wheel_of(_ELF)]),
    "gguf": Parser(read_gguf, [gguf_header()]),
    "log": Parser(from_file(read_pasted_log), sample_logs()),
    "sysfs": Parser(read_sysfs, [_PROPERTIES]),
    "tools": Parser(
        read_tool_output,
        [(SAMPLES / name).read_bytes() for name in ("rocminfo.txt", "nvidia-smi.csv")],
    ),
    "snapshot": Parser(read_snapshot, [(SAMPLES / "snapshot-v1.json").read_bytes()]),
}
