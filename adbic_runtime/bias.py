"""What a model records of its last layer's bias toward new classes."""

from typing import Literal

# uncorrected: as trained.  corrected: by the method itself.  realigned: it is the discriminant of
# the class statistics.  none: all classes were trained together.
BiasStatus = Literal["uncorrected", "corrected", "realigned", "none"]

_RELEASED: dict[str, BiasStatus] = {
    **dict.fromkeys(["bic", "il2m", "scail", "th", "adbic"], "corrected"),
    **dict.fromkeys(["anchored", "frozen", "slda"], "realigned"),
    "joint": "none",
}


def bias_of_released(method: str | None) -> BiasStatus:
    """For files from before the bias was recorded, which name only a method and its plug-ins."""
    parts = (method or "").lower().split("+")
    return next((_RELEASED[part] for part in parts if part in _RELEASED), "uncorrected")
