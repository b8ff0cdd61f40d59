"""Teach a classifier new classes with `Learner`, or add a method with `register_method`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from adbic_runtime.errors import AdbicError
    from adbic_trainers.adapting import correct, drift
    from adbic_trainers.importing import import_model
    from adbic_trainers.learner import Learner
    from adbic_trainers.methods.base import Method
    from adbic_trainers.methods.registry import register_method
    from adbic_trainers.review import Review

__all__ = ["AdbicError", "Learner", "Method", "Review", "import_model", "register_method"]
__all__ += ["correct", "drift"]

# Imported on use, since Method needs torch.
_HOMES = {
    "Method": "methods.base",
    "register_method": "methods.registry",
    "import_model": "importing",
    "correct": "adapting",
    "drift": "adapting",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'learner')}"), name)
