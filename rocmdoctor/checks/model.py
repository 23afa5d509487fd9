"""Checks a model's header and a prompt. Some problems cause bad answers without an error."""

from rocmdoctor.facts.finding import Finding
from rocmdoctor.facts.fix import Fix
from rocmdoctor.facts.model import Model
from rocmdoctor.facts.program import Program
from rocmdoctor.runtime.fit.cache import has_exact_cache_size, running_layers
from rocmdoctor.text.wording import file_name, listing

_CONTROL_TOKEN = 3
_TOKENIZERS_WITHOUT_EOS_TOKEN = ("none", "no_vocab", "bert", "rwkv")


def check_model(model: Model) -> list[Finding]:
    return [*_check_weights(model), *_check_layers(model), *_check_end_of_text(model)]


def _check_weights(model: Model) -> list[Finding]:
    name = file_name(model.path)
    if not model.tensors:
        message = f"{name} contains no weights, so it can only be used to tokenize text."
        return [
            Finding(
                "model-invalid",
                "warning",
                message,
                cure=Fix.of("Use the file that contains the complete model."),
            )
        ]
    if model.unknown_types:
        return [
            Finding(
                "model-invalid",
                "warning",
                f"{name} contains weights of type {listing(map(str, model.unknown_types[:5]))}, "
                "which rocmdoctor does not know. Only a fork or a very new version of llama.cpp "
                "can load this model.",
                cure=Fix.of(
                    "Use the program that the model was made for, or download the model in a "
                    "common quantization."
                ),
            )
        ]
    return []


def _check_layers(model: Model) -> list[Finding]:
    present = {tensor.layer for tensor in model.tensors} - {None}
    absent = [layer for layer in range(running_layers(model)) if layer not in present]
    # DeciLM has layers that do nothing.
    if not (present and absent and has_exact_cache_size(model)) or model.architecture == "deci":
        return []
    message = (
        f"The header of {file_name(model.path)} says that the model has {model.layers} layers, "
        f"but the file contains no weights for layer {absent[0]}. llama.cpp will refuse to load "
        "the model."
    )
    return [
        Finding(
            "model-invalid", "warning", message, cure=Fix.of("Download or convert the model again.")
        )
    ]


def unknown_architecture(model: Model, program: Program) -> Finding:
    return Finding(
        "model-invalid",
        "error",
        f"{program.name} does not support '{model.architecture}', the architecture of "
        f"{file_name(model.path)}. "
        'The program will stop with "unknown model architecture".',
        cure=Fix.of("Use a newer llama.cpp, or the program that the model was made for."),
    )


def _check_end_of_text(model: Model) -> list[Finding]:
    token = model.eos_token
    if model.tokenizer in _TOKENIZERS_WITHOUT_EOS_TOKEN:
        return []
    if token is None:
        problem = "is missing"
    elif model.vocabulary and not 0 <= token < model.vocabulary:
        problem = (
            f"is {token}, which is out of range for a vocabulary of {model.vocabulary:,} tokens"
        )
    elif model.eos_type not in (None, _CONTROL_TOKEN):
        problem = f"is {token}, which is not a control token"
    else:
        return []
    return [
        Finding(
            "model-eos-token",
            "warning",
            f"The end-of-text (EOS) token of {file_name(model.path)} {problem}. The model's "
            "answers may never stop, or may stop too early.",
            cure=Fix.of(
                "Download a newer conversion of the model, or give llama.cpp the token's number"
                " with --override-kv tokenizer.ggml.eos_token_id=int:NUMBER."
            ),
        )
    ]


def check_prompt(prompt: str, file: str | None = None) -> list[Finding]:
    """`file` is the file that the prompt, or the end of the prompt, was read from."""
    if not prompt.endswith(" "):
        return []
    return [
        Finding(
            "prompt-trailing-space",
            "warning",
            f"The prompt{f' in {file}' if file else ''} ends with a space. The tokens for most "
            "words already begin with a space, so the answer may start with unexpected symbols.",
            cure=Fix.of("Remove the space at the end of the prompt."),
        )
    ]
