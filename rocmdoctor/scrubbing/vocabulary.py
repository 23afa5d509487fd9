"""The words that must survive scrubbing, even where a user or a host is called the same."""

import functools
import re
from pathlib import Path

from rocmdoctor import data
from rocmdoctor.facts.program import HELPERS, PACKAGE_STORES

REACH = 100  # How much text on each side of a name is looked at.

_PROGRAMS = "|".join(
    sorted((*HELPERS, "bench", "cli", "completion", "perplexity", "server"), key=len, reverse=True)
)
_TECHNICAL_FORMS = (
    # Versions, overrides, device numbers, and the start of a kernel's release.
    r"[0-9]+(?:[.:,-][0-9]+)*(?:[\w.-]{0,30}\.el\w*)?",
    r"gfx[0-9a-f]*(?:-[0-9]+)?(?:-generic)?|(?:sm|compute)_[0-9]+[af]?",
    r"(?-i:(?:HSA|HIP|ROCR|ROCM|ROCBLAS|HIPBLASLT|CUDA|GGML|LLAMA|GPU)_[A-Z0-9_]+)",
    r"lib(?:ggml|llama|roc|hip|amd|hsa|cu|nv|dx|torch|aotriton)[\w+-]*(?:\.so[.0-9]*)?",
    rf"(?:llama-)?(?:{_PROGRAMS})|llama(?:[._]cpp)?|main|ollama|torch|python[0-9.]*",
    r"(?:nix|gnu)/store|spack|rocm_sdk_[a-z]+|dev/(?:kfd|dxg|dri/render\w+)",
    r"rocm|cuda|hip|ggml|gpu|linux|usr|opt|etc|var|tmp|lib(?:64)?|bin|build|home|localhost",
)
_TECHNICAL = re.compile(rf"(?<![^\W_])(?:{'|'.join(_TECHNICAL_FORMS)})(?![^\W_])", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")


def is_technical_word(word: str) -> bool:
    return bool(_TECHNICAL.fullmatch(word))


def spoils_a_technical_word(text: str, start: int, end: int) -> bool:
    """Whether replacing this part of the text would take away or cut a word that has a meaning.

    A longer name that only contains such a word, as "gpu-box" does, spoils nothing.
    """
    return any(
        word.start() < end
        and start < word.end()
        and not (start <= word.start() and word.end() <= end and len(word[0]) < end - start)
        for word in _TECHNICAL.finditer(text, max(start - REACH, 0), end + REACH)
    )


def is_technical_folder(path: str) -> bool:
    """Some accounts have a home such as /usr, /dev/null or /opt/spack. It names nobody."""
    is_store = any(store in f"{path}/" for store in PACKAGE_STORES)
    is_systems = not _WORD.search(_TECHNICAL.sub("", path)) and not path.startswith("/home/")
    return is_store or is_systems or f"{path}/".startswith("/dev/") or path.endswith("/rocm")


@functools.cache
def everyday_words() -> frozenset[str]:
    """The words of rocmdoctor's own tables and messages, such as "debian", "render" and "will"."""
    tables = "\n".join(path.read_text("utf-8") for path in Path(data.FOLDER).glob("*.toml"))
    # Comments and sources name people and their projects.
    text = re.sub(r"(?m)^(?:#|source =).*|https://\S+", "", tables).lower()
    return frozenset([*_WORD.findall(text), *re.findall(r"\w+(?:[.-]\w+)*", text)])
