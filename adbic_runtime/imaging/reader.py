"""The one image reader, for training, evaluation, calibration and prediction."""

import io
import math
import os
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

from adbic_runtime.errors import ImageError, StrPath
from adbic_runtime.files import Array
from adbic_runtime.imaging.colour import bends_tones, opaque_8_bit, to_srgb
from adbic_runtime.imaging.formats import MAX_PIXELS, decode, decode_file, open_image
from adbic_runtime.imaging.preprocessing import Preprocessing

ImageSource = StrPath | bytes | Image.Image | Array

# A JPEG is decoded at the smallest scale that leaves this much to filter away.
DRAFT_MARGIN = 1.4

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = [_UPRIGHT[orientation] for orientation in (5, 6, 7, 8)]
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"


def read_image(source: ImageSource, preprocessing: Preprocessing) -> Array:
    """Upright sRGB pixels, uint8, size x size x 3. Raises ImageError with the cause alone."""
    try:
        if isinstance(source, np.ndarray):
            size = preprocessing.size
            if source.shape == (size, size, 3) and source.dtype == np.uint8:
                return source
            source = _from_array(source)
        if isinstance(source, Image.Image):
            return _prepare(decode(source, source.size), preprocessing)
        if not isinstance(source, bytes | str | os.PathLike):
            raise ImageError(
                f"wanted a path, bytes, PIL image or array, not {type(source).__name__}"
            )
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as stream:
            least_side = math.ceil(preprocessing.resize * DRAFT_MARGIN)
            image, full_size, scale = decode_file(stream, least_side)
            return _prepare(image, preprocessing, full_size if scale < 1 else None, scale)
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageError(_TOO_LARGE) from error
    except MemoryError as error:
        raise ImageError("not enough memory to decode it") from error
    except Exception as error:  # Decoders raise many kinds on damaged files.
        cause = (
            getattr(error, "strerror", None) or f"cut off, damaged or too large to decode: {error}"
        )
        raise ImageError(cause) from error


def shorter_side(source: ImageSource) -> int:
    """From the header alone. It is 0 for a file that does not start as an image does."""
    if isinstance(source, np.ndarray):
        return min(source.shape[:2], default=0)
    if isinstance(source, Image.Image):
        return min(source.size)
    with (
        suppress(Exception),
        io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as stream,
    ):
        return min(open_image(stream).size)
    return 0


def path_of(source: object) -> str | None:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def is_one_image(source: object) -> bool:
    """Whether it is an image in memory, and not several."""
    if isinstance(source, np.ndarray) and source.dtype.kind in "fiub":
        return source.ndim < 3 or (source.ndim == 3 and source.shape[2] <= 4)
    return isinstance(source, bytes | Image.Image)


def looks_like_image(path: StrPath) -> bool:
    return shorter_side(path) > 0


def detached(source: ImageSource) -> ImageSource:
    """A copy of an image in memory, which the caller may then reuse or close."""
    with suppress(Exception):  # read_image meets the same fault, and reports it.
        if isinstance(source, Image.Image):
            return decode(source, source.size).copy()
        if isinstance(source, np.ndarray):
            return source.copy()
    return source


def _from_array(array: Array) -> Image.Image:
    rgb_or_grey = array.ndim == 2 or array.shape[2:] in ((1,), (3,))
    if array.dtype != np.uint8 or not array.size or not rgb_or_grey:
        raise ImageError(
            "wanted a uint8 array of shape (height, width, 3) in RGB order, or (height, width); "
            f"got {array.dtype} of shape {array.shape}"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _prepare(
    image: Image.Image,
    preprocessing: Preprocessing,
    full_size: tuple[int, int] | None = None,
    scale: float = 1.0,
) -> Array:
    """`full_size` is the stored size of an image that was decoded at a smaller `scale`."""
    turn = _orientation(image)  # After decoding, which turns a TIFF upright by itself.
    profile = image.info.get("icc_profile")
    image = opaque_8_bit(image)
    if bends_tones(profile, image.mode):
        image, profile = to_srgb(image, profile), None
    if turn is not None:
        image = image.transpose(turn)
    if image.size != (preprocessing.size,) * 2:
        resample = Image.Resampling[preprocessing.interpolation.upper()]
        whole = image.size
        if full_size:  # Round as the full decode would, not on the reduced size.
            whole = full_size[::-1] if turn in _SIDEWAYS else full_size
        left, top, right, bottom = preprocessing.crop_box(*whole)
        box = left * scale, top * scale, right * scale, bottom * scale
        image = image.resize(preprocessing.kept_size(*whole), resample, box, reducing_gap=3.0)
    return np.asarray(_padded(to_srgb(image, profile), preprocessing))


def _padded(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    size = preprocessing.size
    if image.size == (size, size):
        return image
    canvas = Image.new("RGB", (size, size), preprocessing.fill)
    canvas.paste(image, ((size - image.width) // 2, (size - image.height) // 2))
    return canvas


def _orientation(image: Image.Image) -> Image.Transpose | None:
    with suppress(Exception):  # Broken EXIF does not spoil the picture.
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None
