"""A pretrained backbone that never changes, under the discriminant of running statistics.

This is streaming LDA (Hayes and Kanan, 2020). Learning in steps equals learning at once.
"""

from adbic_trainers.methods.base import Method


class Frozen(Method):
    training = "frozen"
    frozen = True
