"""Which correction a method gets. Export, eval and the runtime must agree on it."""

# Methods and plug-ins whose scores are bias-corrected already, so that a table would do it twice.
SELF_CORRECTING = {"bic", "il2m", "scail", "th", "adbic"}
# Methods whose own last layer is the realigned one.
REALIGNED_ALREADY = {"anchored", "frozen", "slda"}
# Those with no bias to correct. Every other gains from realign: see docs/methods.md.
UNBIASED = {"joint"}


def corrects_itself(method: str | None) -> bool:
    return not SELF_CORRECTING.isdisjoint((method or "").split("+"))


def default_correction(method: str | None, state: int) -> str:
    """What `auto` does for a model with statistics. One state has no bias to correct."""
    return "realign" if state > 1 and method not in UNBIASED else "none"
