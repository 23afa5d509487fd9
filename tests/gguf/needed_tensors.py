"""Asks the installed libllama which tensors a model needs. This script runs inside the lab.

Each argument is a GGUF file with settings and no tensors. The names and shapes of its tensors are
written to FILE.json. If llama.cpp does not know the architecture, that file is not written.
"""

import ctypes
import json
import os
import sys
from pathlib import Path


class OpenOptions(ctypes.Structure):
    _fields_ = (("no_alloc", ctypes.c_bool), ("context", ctypes.c_void_p))


class ModelOptions(ctypes.Structure):
    """The defaults are only passed back, so a block that is large enough will do."""

    _fields_ = (("words", ctypes.c_uint64 * 64),)


class TensorStart(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("buffer", ctypes.c_void_p), ("shape", ctypes.c_int64 * 4))


def list_tensors(llama, path):
    tensors = {}

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(TensorStart), ctypes.c_void_p)
    def note(tensor, _):
        tensors[llama.ggml_get_name(tensor).decode()] = list(tensor.contents.shape)

    settings = ctypes.c_void_p(llama.gguf_init_from_file(path.encode(), OpenOptions(True, None)))
    if llama.llama_model_init_from_user(settings, note, None, llama.llama_model_default_params()):
        Path(f"{path}.json").write_text(json.dumps(tensors))


def main(paths):
    llama = ctypes.CDLL("libllama.so.0")
    llama.ggml_get_name.restype = ctypes.c_char_p
    llama.gguf_init_from_file.restype = ctypes.c_void_p
    llama.llama_model_init_from_user.restype = ctypes.c_void_p
    llama.llama_model_default_params.restype = ModelOptions
    llama.ggml_backend_load_all()
    for path in paths:
        # llama.cpp aborts on settings that it does not like, so each file gets its own process.
        if not os.fork():
            os.dup2(os.open(f"{path}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
            list_tensors(llama, path)
            os._exit(0)
        os.wait()


if __name__ == "__main__":
    main(sys.argv[1:])
