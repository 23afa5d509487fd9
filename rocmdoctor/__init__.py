"""Checks whether a program will run on the GPU, explains each problem and finds a fix."""

# This file imports nothing, because __main__.py must first put the user's PYTHONPATH last.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from rocmdoctor.api import assess, inspect, load, plan, predict, probe

__all__ = ["assess", "inspect", "load", "plan", "predict", "probe"]
__version__ = "0.1.0"


def __getattr__(name: str) -> "Any":
    """Imports rocmdoctor.api on first use, so that the command line starts without it."""
    if name in __all__:
        from rocmdoctor import api

        return getattr(api, name)
    raise AttributeError(f"module 'rocmdoctor' has no attribute {name!r}")
