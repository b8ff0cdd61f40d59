"""Joint training on every class so far. Not incremental: it is the upper bound."""

from adbic_trainers.methods.base import Method


class Joint(Method):
    training = "joint"
    needs_old_images = True
