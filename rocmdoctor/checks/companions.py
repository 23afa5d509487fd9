"""Checks that a draft model, a projector or an adapter belongs to the model."""

from rocmdoctor.facts.finding import Finding, Severity
from rocmdoctor.facts.fix import Fix
from rocmdoctor.facts.model import Companion, Model, Tensor
from rocmdoctor.text.wording import file_name

_MAX_VOCABULARY_DIFFERENCE = 128  # llama.cpp allows this many more or fewer tokens in a draft.
# These drafts continue from the main model's inner state, and may have no vocabulary of their own.
_DEPENDENT_DRAFTS = ("eagle", "dflash", "dspark", "assistant")


def check_companion(model: Model, companion: Companion) -> list[Finding]:
    if not (file := companion.model):
        return []
    severity: Severity = "warning"
    if companion.role == "adapter":
        severity, problem = "error", _adapter_problem(model, file)
    elif companion.role == "draft":
        problem = _draft_problem(model, file)
    else:
        problem = _projector_problem(model, file)
    if not problem:
        return []
    kind = "draft model" if companion.role == "draft" else companion.role
    message = f"The {kind} {file_name(file.path)} does not match {file_name(model.path)}. {problem}"
    cure = Fix.of(f"Use a {kind.replace('adapter', 'LoRA adapter')} that was made for this model.")
    return [Finding("model-invalid", severity, message, cure=cure)]


def _adapter_problem(model: Model, adapter: Model) -> str:
    refusal = "llama.cpp will refuse to load it."
    if adapter.architecture != model.architecture:
        return f"It is for the architecture {adapter.architecture}, so {refusal}"
    tensors = {tensor.name: tensor for tensor in model.tensors}
    for part in adapter.tensors:
        name, _, ending = part.name.rpartition(".")
        if ending not in ("lora_a", "lora_b"):
            continue
        if name not in tensors:
            return f"It changes the tensor {name}, which the model does not have. {refusal}"
        if not _has_matching_shape(tensors[name], part, ending):
            return f"Its tensor {part.name} has the wrong size, so {refusal}"
    return ""


def _has_matching_shape(base: Tensor, part: Tensor, ending: str) -> bool:
    base_shape, shape = (*base.shape, 1, 1), (*part.shape, 1, 1)
    if base.name.endswith("token_embd.weight"):  # For a lookup table, the two parts are swapped.
        return shape[1] == base_shape[1 if ending == "lora_a" else 0]
    side = 0 if ending == "lora_a" else 1
    return shape[side] == base_shape[side]


def _draft_problem(model: Model, draft: Model) -> str:
    if any(kind in draft.architecture for kind in _DEPENDENT_DRAFTS):
        return ""
    is_far = abs(draft.vocabulary - model.vocabulary) > _MAX_VOCABULARY_DIFFERENCE
    if not draft.vocabulary or not model.vocabulary:
        return ""
    if is_far or draft.tokenizer != model.tokenizer:
        return "The two have different vocabularies, so llama.cpp will not use the draft model."
    return ""


def _projector_problem(model: Model, projector: Model) -> str:
    produced, expected = (each.setting("embedding_length") for each in (projector, model))
    if not produced or not expected or produced == expected:
        return ""
    return (
        f"Its header gives an embedding length of {produced}, but the model's is {expected}. "
        "llama.cpp will probably refuse to load it."
    )
