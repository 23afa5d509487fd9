"""The names of llama.cpp's programs."""

import re
from collections.abc import Sequence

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
# The one program that holds several tools, and the tool that each of its commands starts.
COMBINED_PROGRAM = "llama"
TOOL_OF_COMMAND = {
    "serve": "llama-server",
    "server": "llama-server",
    "cli": "llama-cli",
    "client": "llama-cli",
    "completion": "llama-completion",
    "complete": "llama-completion",
    "bench": "llama-bench",
    "batched-bench": "llama-batched-bench",
    "fit-params": "llama-fit-params",
    "quantize": "llama-quantize",
    "perplexity": "llama-perplexity",
}
# Its commands that load no model. Without a command, it prints its help.
COMMANDS_WITHOUT_MODEL = (
    *("help", "version", "licenses", "credits", "update", "download", "get"),
    *("--help", "--version", "--licenses", "--credits"),
)


def tool_of(name: str, arguments: Sequence[str] = ()) -> str:
    """Returns today's name of the tool that this program is, when it gets these arguments."""
    if name == COMBINED_PROGRAM:
        return TOOL_OF_COMMAND.get(arguments[0], name) if arguments else name
    if name in CURRENT_NAMES:
        return CURRENT_NAMES[name][0]
    # Users and distributions add to the name, as in llama-server-rocm.
    return next((tool for tool in TOOL_OF_COMMAND.values() if name.startswith(f"{tool}-")), name)


def launches_kernels(name: str, arguments: Sequence[str]) -> bool:
    if name == COMBINED_PROGRAM and (not arguments or arguments[0] in COMMANDS_WITHOUT_MODEL):
        return False
    return not is_helper(tool_of(name, arguments))


def is_helper(name: str) -> bool:
    return name.removeprefix("llama-") in HELPERS


def may_be_llama_name(name: str) -> bool:
    return name in CURRENT_NAMES or name == "llama" or name.startswith("llama-")


def old_names_of(name: str) -> list[str]:
    return [old for old, todays in CURRENT_NAMES.items() if name in todays]
