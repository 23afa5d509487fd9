"""Avoids importing pydantic when a command does not need it.

typer imports pydantic to convert each value, and that import takes a third of the start-up time of
`run`. No conversion is needed for a string, for a flag, or for an option that was not given.
"""

import functools
import typing
from collections.abc import Callable
from typing import Any

_TEXT_TYPES = (str, str | None, list[str], list[str] | None)


class QuickParsing:
    """Mix this into a typer command or group."""

    def make_parser(self: Any, ctx: Any) -> Any:
        types = typing.get_type_hints(self.callback)
        for param in self.get_params(ctx):
            is_text = types.get(param.name) in _TEXT_TYPES
            param.process_value = functools.partial(
                _convert_if_needed, param, is_text, param.process_value
            )
        return super().make_parser(ctx)  # type: ignore[misc]


def _convert_if_needed(
    param: Any, is_text: bool, convert: Callable[[Any, Any], Any], context: Any, value: Any
) -> Any:
    is_absent = not param.required and (value is None or value is False)
    if is_absent or (value and (is_text or value is True) and not param.callback):
        return value
    return convert(context, value)
