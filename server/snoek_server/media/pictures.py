"""From the bytes of an image file to an upright, opaque picture. It needs Pillow."""

import binascii
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from snoek_proto import InvalidInput, TooLarge
from snoek_proto.media import image_format
from snoek_server.media.settings import MAX_SIDE

MAX_SCANS = 500  # of a progressive JPEG, which usually has ten; each is a pass over all its pixels
_MAX_READS = 5 * MAX_SIDE  # enough for a PNG with a chunk for each row

# Not `Image.open`, so that no other decoder ever sees a caller's bytes.
_DECODERS: dict[str, Callable[[io.BytesIO], Image.Image]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WebP": WebPImagePlugin.WebPImageFile,
}
# By EXIF orientation. `exif_transpose` also writes the tags back, and fails on damaged ones.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", module=r"PIL\.")  # they are about callers' files, not the server


class _File(io.BytesIO):
    """Pillow walks a file's parts in Python, and junk between them byte by byte."""

    _reads = 0

    def read(self, size: int | None = -1) -> bytes:
        self._reads += 1
        if self._reads > _MAX_READS:
            raise TooLarge("has far more parts than a picture needs.")
        return super().read(size)


def opened(data: bytes, max_pixels: int) -> Image.Image:
    """Only its header is read. `data` may be base64 or a data URL, as JSON holds no bytes."""
    if (kind := image_format(data)) is None:
        kind = image_format(data := _from_base64(data))
    if kind is None or kind not in _DECODERS:
        got = f"is a {kind} file" if kind else "is not an image file"
        raise InvalidInput(f"{got}. Send the bytes of a JPEG, PNG or WebP file, or their base64.")
    with _reading(kind):
        picture = _DECODERS[kind](_File(data))
    _check_size(picture, data, max_pixels)
    return picture


def decode(picture: Image.Image) -> Image.Image:
    """In RGB."""
    with _reading(picture.format):
        picture.load()
    turn = _upright(picture)
    picture = _opaque(picture)
    return picture if turn is None else picture.transpose(turn)


@contextmanager
def _reading(kind: str | None) -> Iterator[None]:
    try:
        yield
    except TooLarge:
        raise
    except Exception as error:  # Pillow has no one class for damaged files
        raise InvalidInput(f"is a damaged {kind} file: {str(error).rstrip('.')}.") from None


def _from_base64(data: bytes) -> bytes:
    if data[:5].lower() == b"data:":
        data = data.partition(b",")[2]
    try:
        return binascii.a2b_base64(data.translate(bytes.maketrans(b"-_", b"+/")) + b"==")
    except binascii.Error:
        return b""


def _check_size(picture: Image.Image, data: bytes, max_pixels: int) -> None:
    width, height = picture.size
    if width * height > max_pixels or max(width, height) > MAX_SIDE:
        raise TooLarge(
            f"has {width} x {height} pixels, and may have {max_pixels} in all "
            f"and {MAX_SIDE} on a side."
        )
    if picture.info.get("progressive") and data.count(b"\xff\xda") > MAX_SCANS:
        raise TooLarge(f"has more than {MAX_SCANS} progressive scans.")


def _upright(picture: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(picture.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # viewers show a picture whose tags are damaged as it is stored
        return None


def _opaque(picture: Image.Image) -> Image.Image:
    if picture.mode == "I;16":  # Pillow's conversion clips, which leaves nearly all of it white
        levels = np.asarray(picture)
        grey = (levels >> 8).astype(np.uint8)
        grey[levels == picture.info.get("transparency", -1)] = 255
        picture = Image.fromarray(grey)
    if picture.has_transparency_data:
        clear, picture = picture.convert("RGBA"), Image.new("RGB", picture.size, "white")
        picture.paste(clear, mask=clear)  # as `alpha_composite`, which would hold the GIL
    return picture if picture.mode == "RGB" else picture.convert("RGB")
