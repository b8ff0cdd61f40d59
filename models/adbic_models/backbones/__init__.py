"""Backbones, from pixels to features. All but `base` and `presets` need torch."""
