"""The back ends that ggml and Ollama open at run time, which no DT_NEEDED names."""

import glob
import os
import re
from collections.abc import Mapping

from rocmdoctor.binaries import elf
from rocmdoctor.binaries.blob import open_blob
from rocmdoctor.binaries.loader import Loaded, Process

OTHER_GPU_BACKENDS = ("vulkan", "sycl", "opencl", "metal", "cann", "musa", "openvino", "virtgpu")
_BACKENDS = ("blas", "cuda", "hip", "rpc", *OTHER_GPU_BACKENDS, "cpu")


def backend_of(path: str) -> str | None:
    found = re.match(r"libggml-([a-z]+)[-.]", os.path.basename(path))
    return found[1] if found and found[1] in _BACKENDS else None


def ggml_plugins(
    process: Process, registry: Loaded, env: Mapping[str, str], in_current_folder: bool
) -> list[list[str]]:
    """For each back end, the files that ggml tries, in its order."""
    folders = [*_compiled_in_folders(registry), process.main.origin]
    if in_current_folder:
        folders.append(".")
    files = [path for folder in folders for path in _glob(folder, "libggml-*.so")]
    linked = {backend_of(file.name) for file in process.loaded}
    groups = []
    for backend in _BACKENDS:
        own = [path for path in files if backend_of(path) == backend and backend not in linked]
        plain = [path for path in own if path.endswith(f"/libggml-{backend}.so")]
        # Scored variants come first; of the plain files, only the first found is tried.
        groups.append([path for path in own if path not in plain] + plain[:1])
    if extra := env.get("GGML_BACKEND_PATH"):
        groups.append([extra])
    return [group for group in groups if group]


def ollama_folder(process: Process) -> str | None:
    if not os.path.basename(process.main.path).startswith("ollama"):
        return None
    places = (os.path.join(process.main.origin, up, "lib/ollama") for up in ("..", "."))
    return next((os.path.normpath(place) for place in places if os.path.isdir(place)), None)


def ollama_plugins(folder: str) -> list[list[str]]:
    names = (f"libggml-{backend}.so" for backend in ("cuda", "hip", "vulkan"))
    groups = (_glob(folder, name) + _glob(folder, f"*/{name}") for name in names)
    return [group for group in groups if group]


def ollama_library_path(folder: str, plugin: str) -> list[str]:
    """Ollama puts its own libraries before the system's."""
    return [os.path.dirname(plugin), folder, *_glob(folder, "rocm*")]


def _glob(folder: str, pattern: str) -> list[str]:
    return sorted(glob.glob(os.path.join(glob.escape(os.path.abspath(folder)), pattern)))


def _compiled_in_folders(registry: Loaded) -> list[str]:
    """GGML_BACKEND_DIR. Compilers put the end of that string into code, so complete its start."""
    if not registry.name.startswith("libggml"):
        return []
    with open_blob(registry.path) as blob:
        constants = elf.read_section(blob, ".rodata")
    folders: list[str] = []
    for text in re.findall(rb"(?<![\w.-])/[\w.+-]+/[\w./+-]+", constants)[:256]:
        parent, start = os.path.split(os.fsdecode(text))
        folders += [os.fsdecode(text), *_glob(parent, f"{glob.escape(start)}*")]
    major = registry.name.partition(".so.")[2]
    with_plugins = (f for f in dict.fromkeys(folders) if _glob(f, "libggml-*.so"))
    return sorted(with_plugins, key=lambda folder: not folder.endswith(major))[:1]
