"""Reports values of the memory options that a current llama.cpp refuses, whatever the model is."""

import re
from collections.abc import Iterator

from rocmdoctor.apps.llama_cpp.arguments import LlamaArgs
from rocmdoctor.apps.llama_cpp.settings import FALSE_WORDS, TRUE_WORDS
from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.fix import Fix
from rocmdoctor.runtime.fit.options import CACHE_TYPES
from rocmdoctor.text.wording import listing

_ON_OR_OFF = (*TRUE_WORDS, *FALSE_WORDS)
# For each switch, the values that are accepted and those that are suggested.
_SWITCHES = {
    "-fa": ((*_ON_OR_OFF, "auto", "-1"), "on, off or auto"),
    "--fit": (_ON_OR_OFF, "on or off"),
}
# Forks of llama.cpp add values of their own to these options.
_CHOICES = {
    **dict.fromkeys(("-ctk", "-ctv", "-ctkd", "-ctvd"), CACHE_TYPES),
    "-sm": ("none", "layer", "row", "tensor"),
}
# llama.cpp ignores whatever follows the digits.
_NUMBER, _COUNT = r"\s*[+-]?[0-9]", r"\s*(\+?[0-9]|-0+\b)"
_NUMBERS = {
    **dict.fromkeys(("-c", "-b", "-ub", "-np", "-mg"), (_NUMBER, "a whole number")),
    **dict.fromkeys(("-ncmoe", "-ncffn"), (_COUNT, "a number of layers")),
    "-ngl": (f"{_NUMBER}|(auto|all)$", "a number of layers, auto or all"),
}
# A bracket or a repeat sign that is escaped, or is inside [ ], is an ordinary character.
_LITERAL = re.compile(r"\\.|\[[^\]]*\]")


def check_option_values(args: LlamaArgs, *, is_typed: bool) -> list[Finding]:
    """`is_typed` is false for the options of `check PROGRAM`, which accepts -fa without a value."""
    if args.has_trials or not args.tool.startswith("llama-"):
        return []
    return [
        *_switch_findings(args, is_typed),
        *_choice_findings(args),
        *_number_findings(args),
        *_tensor_rule_findings(args),
    ]


def _refusal(problem: str, fix: str) -> Finding:
    message = f"{problem} The program will stop with an error."
    return Finding("bad-input", "error", message, cure=Fix.of(fix))


def _wrong_value(name: str, value: str, wanted: str) -> Finding:
    return _refusal(
        f"llama.cpp does not accept the value '{value}' for {name}.", f"Set {name} to {wanted}."
    )


def _switch_findings(args: LlamaArgs, is_typed: bool) -> Iterator[Finding]:
    last_position = len(args.words) - 1
    for name, (accepted, wanted) in _SWITCHES.items():
        value = args.value(name)
        is_wrong = value is not None and value not in accepted
        took_next_option = is_wrong and str(value).startswith("-")
        is_last_word = last_position in args.positions(name, "--flash-attn")
        if name == "-fa" and (took_next_option or is_last_word):
            problem = "In this version of llama.cpp, the option -fa needs a value."
            if is_typed:
                yield _refusal(problem, "Write -fa on.")
        elif is_wrong:
            yield _wrong_value(name, str(value), wanted)


def _choice_findings(args: LlamaArgs) -> Iterator[Finding]:
    for name, accepted in _CHOICES.items():
        if (value := args.value(name)) is None or value in accepted:
            continue
        if value.lower() in accepted:
            yield _wrong_value(name, value, f"{value.lower()}, in small letters")
            continue
        message = (
            f"llama.cpp does not know the value '{value}' for {name}. The program will stop with "
            "an error, unless it is a fork or a newer version that has this value."
        )
        fix = Fix.of(f"Set {name} to {listing(accepted, 'or')}.")
        yield Finding("bad-input", "warning", message, cure=fix)


def _number_findings(args: LlamaArgs) -> Iterator[Finding]:
    for name, (form, wanted) in _NUMBERS.items():
        if (value := args.value(name)) is not None and not re.match(form, value):
            yield _wrong_value(name, value, wanted)


def _tensor_rule_findings(args: LlamaArgs) -> Iterator[Finding]:
    for rule in (rule for value in args.values("-ot") for rule in value.split(",")):
        pattern, has_device, _ = rule.partition("=")
        if not has_device:
            yield _wrong_value("-ot", rule, "rules such as exps=CPU, with commas between them")
        elif _is_invalid_pattern(pattern):
            yield _refusal(
                f"The pattern '{pattern}' of -ot is not a valid regular expression.",
                "Close every bracket, and write .* to match any text.",
            )


def _is_invalid_pattern(pattern: str) -> bool:
    """Finds only the common mistakes: an unmatched bracket, and a shell's wildcard at the start."""
    signs = _LITERAL.sub("x", pattern)
    return signs.count("(") != signs.count(")") or "[" in signs or signs.startswith(("*", "+", "?"))
