"""The names of llama.cpp's programs."""

import re

# `main` became llama-cli in June 2024, and llama-completion in December 2025.
# Many other programs have these old names too.
CURRENT_NAMES = {
    "main": ("llama-completion", "llama-cli"),
    "server": ("llama-server",),
    "perplexity": ("llama-perplexity",),
}
PROGRAM_NAME = re.compile(r"llama(-[a-z]+)*")
# These tools load the GPU code, but do not run it.
HELPERS = ("quantize", "tokenize", "gguf", "gguf-split", "gguf-hash", "fit-params")


def is_helper(name: str) -> bool:
    return name.removeprefix("llama-") in HELPERS


def may_be_llama_name(name: str) -> bool:
    return name in CURRENT_NAMES or name == "llama" or name.startswith("llama-")


def old_names_of(name: str) -> list[str]:
    return [old for old, todays in CURRENT_NAMES.items() if name in todays]
