"""The methods, by name. Each is loaded on use, so that listing them needs no torch."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from adbic_runtime.errors import AdbicError

if TYPE_CHECKING:
    from adbic_trainers.methods.base import Method

METHODS = {
    "ft": "ft:FineTuning",
    "ftplus": "ftplus:FineTuningPlus",
    "siw": "siw:Siw",
    "lwf": "lwf:Lwf",
    "lucir": "lucir:Lucir",
    "frozen": "frozen:Frozen",
    "joint": "joint:Joint",
}
DEFAULT_METHOD = "lwf"
PRETRAINED_METHOD = "frozen"


def method_class(name: str) -> "type[Method]":
    if name not in METHODS:
        raise AdbicError(f"unknown method {name}: use one of {', '.join(METHODS)}")
    found: type[Method] = resolve_name(f"{__name__}.{METHODS[name]}")
    return found
