"""The inputs that hold text or image files, which the server turns into a model's tensors."""

import re
from numbers import Number
from typing import Any

import numpy as np

from snoek_proto.contracts import TensorInfo, TensorsInfo
from snoek_proto.datatypes import DataType

TEXT, TEXT_PAIR, IMAGE = "text", "text_pair", "image"
MEDIA_INPUTS = frozenset({TEXT, TEXT_PAIR, IMAGE})

# Those that are not supported are here so that they can be refused by name.
_SIGNATURES = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<WebP>RIFF....WEBP)|(?P<GIF>GIF8[79]a)"
    rb"|(?P<TIFF>II\*\0|MM\0\*)|(?P<BMP>BM....\0{4})|(?P<AVIF>....ftypavi)|(?P<HEIC>....ftyphei)",
    re.DOTALL,
)


def image_format(data: bytes | memoryview) -> str | None:
    """What the first bytes say that a file is."""
    found = _SIGNATURES.match(data)
    return found.lastgroup if found else None


def declared(name: str, value: object, contract: TensorsInfo) -> TensorInfo | None:
    """What to read a bare value as."""
    own = next((info for info in contract.root if info.name == name), None)
    if is_media(name, value, own.datatype.numpy if own else None):
        return TensorInfo(name=name, datatype=DataType.BYTES, shape=(None,))
    return own


def is_media(name: str, value: object, own: np.dtype[Any] | None) -> bool:
    """Whether a value is for such an input. `own` is the type of a model's tensor of that name."""
    if name not in MEDIA_INPUTS:
        return False
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if isinstance(value, np.ndarray):
        numbers = not (strings := value.dtype.kind in "OSUT")
    else:
        strings, numbers = isinstance(value, str | bytes), isinstance(value, Number)
    # Numbers under such a name are a misnamed tensor, and are best told so.
    return not numbers if own is None else strings and not own.hasobject
