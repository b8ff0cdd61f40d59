"""Which correction a method gets. Export, eval and the runtime must agree on it."""

# Methods and plug-ins whose scores are bias-corrected already, so that a table would do it twice.
SELF_CORRECTING = {"bic", "il2m", "scail", "th", "adbic"}
# Methods whose own last layer is the realigned one.
REALIGNED_ALREADY = {"anchored", "frozen", "slda"}
# Those whose own last layer beats the realigned one on reference data: see docs/methods.md.
BETTER_THAN_REALIGN: set[str] = set()


def corrects_itself(method: str | None) -> bool:
    return not SELF_CORRECTING.isdisjoint((method or "").split("+"))


def default_correction(method: str | None, state: int) -> str:
    """What `auto` does for a model with statistics. One state has no bias to correct."""
    return "realign" if state > 1 and method not in BETTER_THAN_REALIGN else "none"
