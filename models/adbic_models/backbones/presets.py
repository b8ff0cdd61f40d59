"""The three choices of backbone for photos. `depths.py` builds them."""

DINOV2_S = "vit_small_patch14_dinov2.lvd142m"
# A method that trains its backbone takes only the network that is named here.
PRESETS = {
    "fast": "mobilenetv3_large_100.ra_in1k",
    "balanced": DINOV2_S,
    "best": "vit_base_patch14_dinov2.lvd142m",
}
