"""Streaming LDA (Hayes and Kanan, 2020): fixed features under running statistics."""

from adbic_trainers.methods.base import Method


class Slda(Method):
    """Deep-SLDA learns its features at state 1."""

    training = "slda"
    trains_later = False
    discriminates = True


class Frozen(Slda):
    """Pretrained features never change, so learning in steps equals learning at once."""

    training = "frozen"
    trains_first = False
