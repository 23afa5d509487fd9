"""Faults in a model's header, and in a prompt, that spoil answers without an error."""

from rocmdoctor.facts.model import Model
from rocmdoctor.facts.program import Program
from rocmdoctor.finding import Finding
from rocmdoctor.runtime.fit_cache import is_modelled, running_layers
from rocmdoctor.text import file_name, listing

_CONTROL_TOKEN = 3
_TOKENIZERS_WITHOUT_END = ("none", "no_vocab", "bert", "rwkv")


def check_model(model: Model) -> list[Finding]:
    return [*_check_weights(model), *_check_layers(model), *_check_end_of_text(model)]


def _check_weights(model: Model) -> list[Finding]:
    name = file_name(model.path)
    if not model.tensors:
        message = f"{name} holds no weights, so it can only be used to tokenise."
        return [Finding("model-invalid", "warning", message, fix="Name the whole model's file.")]
    if model.unknown_types:
        return [
            Finding(
                "model-invalid",
                "warning",
                f"{name} holds weights of type {listing(map(str, model.unknown_types[:5]))},"
                " unknown to rocmdoctor. Only a fork of llama.cpp or a very new one can load it.",
                fix="Use the program that the model was made for, or a common quantisation.",
            )
        ]
    return []


def _check_layers(model: Model) -> list[Finding]:
    present = {tensor.layer for tensor in model.tensors} - {None}
    absent = [layer for layer in range(running_layers(model)) if layer not in present]
    # DeciLM has layers that do nothing.
    if not (present and absent and is_modelled(model)) or model.architecture == "deci":
        return []
    message = (
        f"{file_name(model.path)} says that it has {model.layers} layers, but holds no weights for"
        f" layer {absent[0]}. llama.cpp will refuse it."
    )
    return [Finding("model-invalid", "warning", message, fix="Download or convert it again.")]


def unknown_architecture(model: Model, program: Program) -> Finding:
    return Finding(
        "model-invalid",
        "error",
        f"{program.name} does not know the architecture of {file_name(model.path)},"
        f" '{model.architecture}', and will stop with \"unknown model architecture\".",
        fix="Use a newer llama.cpp, or the program that the model was made for.",
    )


def _check_end_of_text(model: Model) -> list[Finding]:
    token = model.eos_token
    if model.tokenizer in _TOKENIZERS_WITHOUT_END:
        return []
    if token is None:
        problem = "is missing"
    elif model.vocabulary and not 0 <= token < model.vocabulary:
        problem = f"is {token}, out of range for its {model.vocabulary:,} tokens"
    elif model.eos_type not in (None, _CONTROL_TOKEN):
        problem = f"is {token}, which is not a control token"
    else:
        return []
    return [
        Finding(
            "model-eos-token",
            "warning",
            f"The end-of-text token of {file_name(model.path)} {problem}. Answers may never stop,"
            " or may stop too soon.",
            fix="Download a newer conversion of the model, or give llama.cpp the token's number"
            " with --override-kv tokenizer.ggml.eos_token_id=int:NUMBER.",
        )
    ]


def check_prompt(prompt: str, file: str | None = None) -> list[Finding]:
    """`file` is where the prompt, or its end, was read from."""
    if not prompt.endswith(" "):
        return []
    return [
        Finding(
            "prompt-trailing-space",
            "warning",
            f"The prompt{f' in {file}' if file else ''} ends in a space. Most words are tokens"
            " that begin with their own space, so the answer may start with stray symbols.",
            fix="Remove the space at the end of the prompt.",
        )
    ]
