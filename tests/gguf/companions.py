"""Writes small LoRA adapters and projectors."""

import gguf
import numpy as np


def _write(writer, tensors):
    for name, shape in tensors.items():
        writer.add_tensor(name, np.ones(shape[::-1], "<f4"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_adapter(path, architecture="llama", tensor="blk.0.attn_q.weight", width=256, rank=4):
    """With the defaults, it belongs to the default Shape."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 1.0)
    _write(writer, {f"{tensor}.lora_a": (width, rank), f"{tensor}.lora_b": (rank, width)})
    return path


def write_projector(path, width=256):
    """Its header is that of a projector, but llama.cpp cannot compute with its one tensor."""
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_type("mmproj")
    writer.add_uint32("clip.vision.projection_dim", width)
    _write(writer, {"mm.0.weight": (1024, width)})
    return path
