"""Makes small models of any architecture, and compares their caches with the real llama.cpp's.

The tensors are not written down here. llama.cpp itself says which ones each model needs.
"""

import json
import math
import os
import re
import tomllib
from pathlib import Path

import gguf
import numpy as np

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.gguf.reader import read_model_and_damage
from rocmdoctor.runtime.fit.cache import layer_caches
from rocmdoctor.runtime.fit.options import fit_options
from rocmdoctor.text.wording import MIB
from tests.gguf.complete_logs import END_OF_LOG

HERE = Path(__file__).parent
_TABLE = tomllib.loads((HERE / "cache_models.toml").read_text())
MOST_USED = _TABLE["most_used"]
VARIANTS = sorted({name for group in _TABLE["group"] for name in group["names"] if "/" in name})

CONTEXT = 50_000
OPTIONS = ["-np 4 -ctk q8_0 -ctv q8_0", "-np 5 -fa off -ub 100", "-np 1", "-np 2 --swa-full"]
# llama.cpp rounds the size of each cache to 0.01 MiB, and a model has up to seven caches.
TOLERANCE_MIB = 0.035


def settings_of(name):
    settings = dict(_TABLE["common"])
    for wanted in (name.partition("/")[0], name):
        for group in _TABLE["group"]:
            if wanted in group["names"]:
                settings |= group
    return {key: value for key, value in settings.items() if key != "names" and value != "absent"}


def write_models(lab, folder, names):
    """Returns the path of each model that the lab's llama.cpp can load."""
    paths = {name: folder / f"{name.replace('/', '+')}.gguf" for name in names}
    for name, path in paths.items():
        # libllama cannot list the tensors of a layer that it skips, so that is an ordinary layer.
        write_model(path, name, {}, without="nextn_predict_layers")
    script = HERE / "needed_tensors.py"
    result = lab.run("", "python3", script, *paths.values(), env={"GGML_NO_BACKTRACE": 1})
    assert result.returncode == 0, result.stderr
    return {
        name: write_model(path, name, json.loads(listed.read_text()))
        for name, path in paths.items()
        if (listed := Path(f"{path}.json")).exists()
    }


def write_model(path, name, tensors, without=""):
    architecture, settings = name.partition("/")[0], settings_of(name)
    settings.pop(without, None)
    if "nextn_predict_layers" in settings:
        layer, width = f"blk.{settings['block_count'] - 1}.nextn", settings["embedding_length"]
        shapes = {"eh_proj": [2 * width, width], "enorm": [width], "hnorm": [width]}
        tensors = tensors | {f"{layer}.{part}.weight": shape for part, shape in shapes.items()}
        if architecture.startswith("bailingmoe"):
            tensors[layer.replace("nextn", "layer_output_norm.weight")] = [width]
    writer = gguf.GGUFWriter(path, architecture)
    add = {
        int: writer.add_uint32,
        float: writer.add_float32,
        bool: writer.add_bool,
        list: writer.add_array,
    }
    for key, value in settings.items():
        add[type(value)](key if key.startswith("xielu") else f"{architecture}.{key}", value)
    writer.add_tokenizer_model("llama")
    words = range(settings["vocab_size"] - 256)
    writer.add_token_list([*(f"w{n}" for n in words), *(f"<0x{n:02X}>" for n in range(256))])
    writer.add_token_type_count(2)
    data_bytes = 0
    for tensor, shape in tensors.items():
        # llama.cpp also lists the optional scales that only some quantized models have.
        if not tensor.endswith((".scale", ".input_scale")) or "ffn_gate_inp" in tensor:
            size = 4 * math.prod(shape)
            writer.add_tensor_info(tensor, shape[::-1], np.dtype("float32"), size)
            data_bytes += size + -size % 32
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    header_bytes = os.path.getsize(path)
    os.truncate(path, header_bytes + -header_bytes % 32 + data_bytes)
    return path


def our_mib(path, options):
    model, _ = read_model_and_damage(path)
    parsed = fit_options(LlamaArgs(tuple(options.split())))
    return sum(cache.size(CONTEXT, parsed) for cache in layer_caches(model)) / MIB


def their_mib(lab, paths, options):
    """The size of each model's caches, by llama-fit-params. None if that program fails."""
    command = ["python3", HERE / "complete_logs.py", f"-c {CONTEXT} {options}", *paths]
    # Without the GPU plugin, the program starts much faster.
    hide_plugin = "mount --bind /dev/null /usr/lib/*/ggml/backends0/libggml-hip.so"
    result = lab.run("", *command, before=hide_plugin, env={"GGML_NO_BACKTRACE": 1})
    assert result.returncode == 0, result.stderr
    logs = [Path(f"{path}.out").read_text(errors="replace") for path in paths]
    return [logged_mib(log) if END_OF_LOG in log else None for log in logs]


def logged_mib(log):
    sizes = re.findall(
        r"llama_(?:kv_cache|memory_recurrent|dsv4\w+):(?:.*,)? size = *(\S+) MiB", log
    )
    return sum(map(float, sizes))
