"""Rewrites a llama-bench command line as the ordinary options of its largest trial."""

import re

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.facts.errors import InputError
from rocmdoctor.facts.tensor_types import type_named

CACHE_TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")

_DEFAULT_PROMPT, _DEFAULT_ANSWER = 512, 128
_PLACING = ("-ngl", "-ncmoe", "-ts", "-ot")  # With --fit-target, llama-bench ignores these.


def largest_trial(args: LlamaArgs) -> LlamaArgs:
    """Raises InputError if the trials differ in a way that has no largest value."""
    layers = _numbers(args, "-ngl")
    margin, fit_context = min(_numbers(args, "-fitt") or [0]), max(_numbers(args, "-fitc") or [0])
    given: dict[str, object] = {
        "-c": args.value("-c") or max(_tokens(args), fit_context),
        "-ngl": "all" if min(layers, default=-1) < 0 else max(layers),
        "-ncmoe": min(_numbers(args, "-ncmoe"), default=None),
        "-fa": "off" if {"0", "off"} & set(_trials(args, "-fa")) else None,
        "-ot": _only_trial(args, "-ot").replace(";", ",") or None,
        "-fit": "on" if margin or fit_context else "off",
        "-fitt": margin,
    }
    given |= {name: max(_numbers(args, name), default=None) for name in ("-b", "-ub")}
    given |= {name: _only_trial(args, name) or None for name in ("-dev", "-sm", "-mg", "-ts")}
    for name in ("-ctk", "-ctv"):
        given[name] = max(_trials(args, name), key=_cache_bytes, default=None)
    ignored = _PLACING if given["-fit"] == "on" else ()
    words = [
        word
        for name, value in given.items()
        if value is not None and name not in ignored
        for word in (name, str(value))
    ]
    has_trial_without_offload = any(
        "0" in args.words[at + 1].split(",")
        for at in args.positions("-nkvo", "--no-kv-offload")
        if at + 1 < len(args.words)
    )
    if args.has("-nkvo") and not has_trial_without_offload:
        words.append("-nkvo")
    if rpc := args.value("--rpc", "-rpc"):
        words += ["--rpc", rpc]
    return LlamaArgs(tuple(words))


def _tokens(args: LlamaArgs) -> int:
    """Each trial gets a context that holds just its own tokens."""
    prompts = _numbers(args, "--n-prompt", "-p") or [_DEFAULT_PROMPT]
    answers = _numbers(args, "--n-gen", "-n") or [_DEFAULT_ANSWER]
    pairs = [sum(map(int, re.findall("[0-9]{1,9}", pair))) for pair in args.values("-pg")]
    return max(*prompts, *answers, *pairs, 1) + max(_numbers(args, "--n-depth", "-d") or [0])


def _trials(args: LlamaArgs, *names: str) -> list[str]:
    return [trial for value in args.values(*names) for trial in value.split(",")]


def _only_trial(args: LlamaArgs, name: str) -> str:
    if len(trials := set(_trials(args, name))) > 1:
        raise InputError(f"The option {name} has several values.", fix="Check one value at a time.")
    return trials.pop() if trials else ""


def _numbers(args: LlamaArgs, *names: str) -> list[int]:
    """The numbers of a list. A range such as 10-40+5 gives its two ends."""
    numbers: list[int] = []
    for trial in _trials(args, *names):
        if not (found := re.fullmatch(r"(-?[0-9]{1,9})(?:-([0-9]{1,9})(?:[+*][0-9]+)?)?", trial)):
            raise InputError(f"The option {names[-1]} needs a number, but its value is '{trial}'.")
        numbers += map(int, filter(None, found.groups()))
    return numbers


def _cache_bytes(name: str) -> float:
    """An unknown type counts as the largest, so that it is reported later."""
    return type_named(name).bytes_of(256) if name.lower() in CACHE_TYPES else float("inf")
