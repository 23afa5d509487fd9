"""Reads the files that are loaded beside a model: LoRA adapters and multimodal projectors."""

from rocmdoctor.facts.model import Model, Role
from rocmdoctor.gguf.header import Header
from rocmdoctor.gguf.reader import InvalidModelError, read_header

_DESCRIPTIONS = {
    "adapter": "a LoRA adapter",
    "projector": "a multimodal projector",
    "model": "a language model",
}
_OPTIONS = {"adapter": "--lora", "projector": "--mmproj", "model": "--model"}


def read_companion(path: str, role: Role) -> tuple[Model, list[InvalidModelError]]:
    """Returns the file and any damage to its weights. Raises the same errors as read_model."""
    damage: list[InvalidModelError] = []
    header = read_header(path, damage)
    if (kind := _kind(header)) != role:
        raise InvalidModelError(
            path,
            f"is {_DESCRIPTIONS[kind]}, not {_DESCRIPTIONS[role]}",
            f"Give {_OPTIONS[role]} the path of {_DESCRIPTIONS[role]}. "
            f"This file belongs after {_OPTIONS[kind]}.",
        )
    # Older projectors use this key for a size inside the image encoder.
    width = header.metadata.get("clip.vision.projection_dim")
    is_current = header.metadata.get("general.type") == "mmproj"
    model = Model(
        files=(path,),
        architecture=str(header.metadata.get("general.architecture", "")),
        name="",
        tensors=tuple(header.tensors),
        settings={"embedding_length": width} if is_current and isinstance(width, int) else {},
    )
    return model, damage


def _kind(header: Header) -> str:
    if header.metadata.get("general.type") == "adapter":
        return "adapter"
    is_projector = any(key.startswith("clip.") for key in header.metadata)
    return (
        "projector"
        if is_projector or header.metadata.get("general.architecture") == "clip"
        else "model"
    )
