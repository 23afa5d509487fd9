"""Says whether a program will run on this GPU, why not, and what makes it."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rocmdoctor.api import assess, inspect, load, plan, predict, probe

__all__ = ["assess", "inspect", "load", "plan", "predict", "probe"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """Offers rocmdoctor.api here too, without making the command line import it."""
    if name in __all__:
        from rocmdoctor import api

        return getattr(api, name)
    raise AttributeError(f"module 'rocmdoctor' has no attribute {name!r}")
