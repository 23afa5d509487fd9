"""Names what a file is, where it was taken for a GGUF model and is none."""

import os

from rocmdoctor.finding import command, steps
from rocmdoctor.text import shell_line

HEAD_BYTES = 1024
DOWNLOAD_AGAIN = "Download it again, and compare its size and SHA-256 with the publisher's."

_OLD_MAGICS = (b"lmgg", b"fmgg", b"tjgg", b"algg")  # ggml, ggmf, ggjt and ggla, little-endian.
_ARCHIVE_MAGICS = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"7z\xbc\xaf")
_USE_DIRECT_LINK = (
    "Download the file itself: on Hugging Face its address has /resolve/, not /blob/, and curl"
    " needs -L. A gated model also needs your token."
)


def identify(path: str, head: bytes) -> tuple[str, str]:
    """What the file that starts with `head` is, worded to follow its name, and the fix."""
    folder, name = os.path.split(os.path.abspath(path))
    text = head.decode("utf-8-sig", errors="replace").lstrip().lower()
    convert = steps(
        "Download a GGUF version of the model, or convert it in llama.cpp's source folder:",
        command(shell_line(["python3", "convert_hf_to_gguf.py", folder])),
    )
    if not head:
        return "is empty", DOWNLOAD_AGAIN
    if text.startswith("version https://git-lfs"):
        return "is a Git LFS pointer, not the model that it stands for", steps(
            "Fetch the model, with git-lfs installed:",
            command(shell_line(["git", "-C", folder, "lfs", "pull", f"--include={name}"])),
        )
    if head[:4] in _OLD_MAGICS:
        return "is in an old ggml format, which llama.cpp has not read since August 2023", steps(
            "Download a GGUF version of the model, or convert it in llama.cpp's source folder:",
            command(
                shell_line(
                    [
                        *("python3", "convert_llama_ggml_to_gguf.py"),
                        *("--input", os.path.join(folder, name)),
                        *("--output", os.path.join(folder, f"{name}.converted.gguf")),
                    ]
                )
            ),
        )
    if head[4:9] == b"\0\0\0\0{":  # The length of a JSON header, then the header.
        return "is a safetensors file, which llama.cpp does not read", convert
    if head.startswith((b"PK\x03\x04", b"\x80\x02")):
        return "is a PyTorch checkpoint or a zip archive, not a GGUF file", convert
    if head.startswith(_ARCHIVE_MAGICS):
        return "is a compressed archive", "Unpack it, and name the .gguf file in it."
    if text.startswith("<") and any(tag in text for tag in ("<!doctype", "<html", "<head")):
        return "is an HTML page, not a model", _USE_DIRECT_LINK
    if not any(head):
        return "starts with zeros, as a download does that never began", DOWNLOAD_AGAIN
    if "".join(text.split()).isprintable() and "\ufffd" not in text[:-1]:
        quoted = " ".join(head.decode("utf-8-sig", errors="replace").split())[:60]
        return f'is text, not a model; it starts "{quoted}"', _USE_DIRECT_LINK
    return f"is not a GGUF file: it starts with the bytes {head[:4].hex(' ')}", DOWNLOAD_AGAIN
