"""Backbones, heads, the checkpoint, and the maths of corrections."""
