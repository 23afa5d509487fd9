"""Identifies a file that was given as a GGUF model but is something else."""

import os

from rocmdoctor.facts.fix import Command, Fix
from rocmdoctor.text.shells import shell_line

HEAD_BYTES = 1024
DOWNLOAD_AGAIN = (
    "Download the file again, and compare its size and SHA-256 checksum with the published values."
)

_OLD_MAGICS = (b"lmgg", b"fmgg", b"tjgg", b"algg")  # ggml, ggmf, ggjt and ggla, little-endian.
_ARCHIVE_MAGICS = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"7z\xbc\xaf")
_DOWNLOAD_OR_CONVERT = (
    "Download a GGUF version of the model, or run this in llama.cpp's source folder to convert it:"
)
_USE_DIRECT_LINK = (
    "Download the model file from its direct link. On Hugging Face, that link contains /resolve/"
    " instead of /blob/. With curl, add the option -L. A gated model also needs your access token."
)


def identify(path: str, head: bytes) -> tuple[str, Fix | str]:
    """Returns the problem and its fix. The problem continues a sentence after the file's name."""
    folder, name = os.path.split(os.path.abspath(path))
    text = head.decode("utf-8-sig", errors="replace").lstrip().lower()
    convert = Fix.of(
        _DOWNLOAD_OR_CONVERT,
        Command(shell_line(["python3", "convert_hf_to_gguf.py", folder])),
    )
    if not head:
        return "is empty", DOWNLOAD_AGAIN
    if text.startswith("version https://git-lfs"):
        return "is a Git LFS pointer, not the model itself", Fix.of(
            "Make sure that git-lfs is installed, then download the model:",
            Command(shell_line(["git", "-C", folder, "lfs", "pull", f"--include={name}"])),
        )
    if head[:4] in _OLD_MAGICS:
        return "is in an old ggml format, which llama.cpp stopped reading in August 2023", Fix.of(
            _DOWNLOAD_OR_CONVERT,
            Command(
                shell_line(
                    [
                        *("python3", "convert_llama_ggml_to_gguf.py"),
                        *("--input", os.path.join(folder, name)),
                        *("--output", os.path.join(folder, f"{name}.converted.gguf")),
                    ]
                )
            ),
        )
    if head[4:9] == b"\0\0\0\0{":  # safetensors starts with a length, followed by a JSON header.
        return "is a safetensors file, which llama.cpp does not read", convert
    if head.startswith((b"PK\x03\x04", b"\x80\x02")):
        return "is a PyTorch checkpoint or a zip archive, not a GGUF file", convert
    if head.startswith(_ARCHIVE_MAGICS):
        return "is a compressed archive", "Unpack the archive, and use the .gguf file from it."
    if text.startswith("<") and any(tag in text for tag in ("<!doctype", "<html", "<head")):
        return "is an HTML page, not a model", _USE_DIRECT_LINK
    if not any(head):
        return "starts with zeros, like a download that never received any data", DOWNLOAD_AGAIN
    if "".join(text.split()).isprintable() and "\ufffd" not in text[:-1]:
        quoted = " ".join(head.decode("utf-8-sig", errors="replace").split())[:60]
        return f'is a text file, not a model. It starts with "{quoted}"', _USE_DIRECT_LINK
    return f"is not a GGUF file: it starts with the bytes {head[:4].hex(' ')}", DOWNLOAD_AGAIN
