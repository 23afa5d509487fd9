"""Gets memory figures from rocmdoctor, and from the real llama.cpp in the lab, to compare them."""

import re

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.facts.machine import Gpu, Machine
from rocmdoctor.gguf.reader import read_model
from rocmdoctor.runtime.fit.options import fit_options
from rocmdoctor.runtime.fit.placement import fit_model
from rocmdoctor.text.wording import GIB, MIB

# Each case is a shape, a number of GPUs and options. llama.cpp really loads these models.
LOADED = [
    ("tiny", 1, "-c 4096"),
    ("tiny-moe", 1, "-c 4096"),
    ("small", 1, "-c 3000 -ctk q8_0 -ctv q4_0"),
    ("small", 1, "-c 4096 -ngl 3"),
]
# These models are not loaded. llama-fit-params computes their figures, in whole MiB.
LAID_OUT = [
    ("llama-7b", 1, "-c 32768 -ctk q8_0 -ctv q8_0"),
    ("llama-8b", 1, "-c 32768 -fa off"),
    ("llama-8b", 1, "-c 8192 -ngl 20"),
    ("llama-8b", 1, "-c 8192 -ngl 0"),
    ("llama-8b", 1, "-c 8192 -nkvo -ub 2048"),
    ("llama-8b", 2, "-c 8192"),
    ("llama-8b", 2, "-c 8192 -ts 3,1 -ngl 25"),
    ("mixtral", 1, "-c 4096 -ngl 3"),
    ("qwen3-moe", 1, "-c 32768"),
    ("qwen3-moe", 1, "-c 8192 -ncmoe 10"),
    ("gemma3", 1, "-c 32768"),
    ("gemma3", 1, "-c 32768 -np 4"),
    ("deepseek", 1, "-c 32768"),
    ("qwen35", 1, "-c 32768"),
]


def ours(path, gpus, options):
    """(weights, KV cache, total) in MiB, for each GPU and then for the host."""
    machine = Machine((Gpu("amd", "gfx1100", vram_bytes=24 * GIB),) * gpus)
    options = fit_options(LlamaArgs(tuple(options.split())))
    devices = fit_model(read_model(path), options, machine, machine.adapters[:gpus]).devices
    return [(d.weights_bytes / MIB, d.kv_bytes / MIB, d.total_bytes / MIB) for d in devices]


def loaded(lab, path, gpus, options):
    # mmap is turned off. With mmap, a buffer also includes the other devices' tensors that lie
    # between its first and its last tensor.
    arguments = [*options.split(), "-lm", "none", "-p", "a", "-n", "0", "--no-warmup", "-no-cnv"]
    log = _run(lab, "llama-completion", path, gpus, [*arguments, "-fit", "off", "-lv", "4"]).stderr
    sizes = re.findall(r"(\S+) +(model|KV|compute) buffer size = *([0-9.]+)", log)
    rows = [dict.fromkeys(("model", "KV", "compute"), 0.0) for _ in range(gpus + 1)]
    for device, kind, size in sizes:
        rows[int(device[-1]) if device[-1].isdigit() else -1][kind] += float(size)
    return [(row["model"], row["KV"], sum(row.values())) for row in rows]


def laid_out(lab, path, gpus, options):
    table = _run(lab, "llama-fit-params", path, gpus, [*options.split(), "-fitp", "on"]).stdout
    rows = [[int(size) for size in line.split()[1:]] for line in table.splitlines()]
    return [(row[0], row[1], sum(row)) for row in rows]


def _run(lab, tool, path, gpus, arguments):
    result = lab.run("gfx1100 " * gpus, tool, "-m", path, *arguments)
    assert result.returncode == 0, result.stderr
    return result
