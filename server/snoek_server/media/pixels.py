"""From an image file to a model's pixel tensor, by the same arithmetic as transformers."""

from itertools import product
from math import prod

import numpy as np

from snoek_proto import InvalidModel, TensorInfo, TensorsInfo, TooLarge
from snoek_proto.inference import Array
from snoek_server.extras import needs_extra
from snoek_server.media.settings import ImageSettings, Size

MAX_RESIZED_PIXELS = 2**24  # a thin strip grows without bound when its shortest edge is set

_MASK = "pixel_mask"
_WARPED_FROM = 384  # at this size and above, ConvNeXt's processor does not crop

Extent = tuple[int, int]  # a width and a height, as Pillow has them


class ImageEncoder:
    def __init__(self, settings: ImageSettings, inputs: TensorsInfo) -> None:
        with needs_extra("media", "An image"):
            from snoek_server.media import pictures
        self._open, self._decode, self._settings = pictures.opened, pictures.decode, settings
        self._input, self._channel_axis = _pixel_input(inputs, settings.input)
        self._mask = next((info for info in inputs if info.name == _MASK), None)
        self.inputs = [info.name for info in (self._input, self._mask) if info]
        sizes = [x if isinstance(x, int) else 0 for x in self._input.shape or ()]
        self._channels = sizes.pop(self._channel_axis) or 3
        self._size, self._crops = _geometry(settings, (sizes[-1], sizes[-2]))
        self._levels = _levels(settings, self._channels, self._input)

        exact = self._crops[-1] if self._crops else _exact(self._size)
        if any(own and own != (exact or (0, 0))[i] for i, own in enumerate((sizes[-1], sizes[-2]))):
            made = "{} x {} pixels".format(*exact) if exact else "pictures of any size"
            raise InvalidModel(
                f"The image settings make {made}, and the model takes {self._input}."
            )
        edge = self._size.shortest_edge or 512
        self._bytes = 4 * self._channels * (exact[0] * exact[1] if exact else edge * edge)

    def __str__(self) -> str:
        size, steps = self._size, []
        if exact := _exact(size):
            steps.append("resized to {} x {}".format(*exact))
        elif size.shortest_edge:
            steps.append(f"resized to a shortest edge of {size.shortest_edge}")
        steps += [f"cropped to {width} x {height}" for width, height in self._crops]
        return ", ".join(steps) or "at their own size"

    def size(self, _: bytes) -> int:
        """About the bytes of its tensors."""
        return self._bytes

    def pixels(self, data: bytes) -> int:
        """The most that it has at any step, by its header."""
        extent = self._open(data, self._settings.max_pixels).size
        return max(prod(extent), prod(self._resized(extent)))

    def _resized(self, extent: Extent) -> Extent:
        width, height = _resized(extent, self._size)
        if not 0 < width * height <= MAX_RESIZED_PIXELS:
            raise TooLarge(
                f"has {extent[0]} x {extent[1]} pixels, which the model's settings make "
                f"{width} x {height}. That needs to be from 1 to {MAX_RESIZED_PIXELS} pixels."
            )
        return width, height

    def encode(self, data: bytes) -> dict[str, Array]:
        """The tensors of one row."""
        picture = self._open(data, self._settings.max_pixels)
        self._resized(picture.size)  # refuses a thin strip before it is decoded
        picture = self._decode(picture)
        if self._channels == 1:
            picture = picture.convert("L")
        picture = picture.resize(self._resized(picture.size), self._settings.resample)
        for width, height in self._crops:  # what lies outside the picture is black
            left, top = (picture.width - width) // 2, (picture.height - height) // 2
            picture = picture.crop((left, top, left + width, top + height))

        bands = picture.split()[:: -1 if self._settings.do_flip_channel_order else 1]
        planes = [x.take(np.asarray(band)) for x, band in zip(self._levels, bands, strict=True)]
        pixels = np.stack(planes, self._channel_axis)
        tensors = {self._input.name: pixels[None]}
        if self._mask:
            own = zip(self._mask.shape or [None] * 3, (1, *planes[0].shape), strict=False)
            shape = [axis if isinstance(axis, int) else size for axis, size in own]
            tensors[_MASK] = np.ones(shape, self._mask.datatype.numpy)
        return tensors


def _pixel_input(inputs: TensorsInfo, name: str | None) -> tuple[TensorInfo, int]:
    """And the axis of its channels, counted from the end."""
    found = [x for x in inputs if x.name == (name or "pixel_values")]
    found = found or [x for x in inputs if len(x.shape or ()) == 4 and not name]
    if len(found) != 1 or len(shape := found[0].shape or ()) != 4:
        raise InvalidModel(f"'input' under [image] needs to name one of four axes, among {inputs}.")
    for channels, axis in product((3, 1), (-3, -1)):
        if shape[axis] == channels:
            return found[0], axis
    if found[0].name == "pixel_values" and not isinstance(shape[1], int):
        return found[0], -3
    raise InvalidModel(f"The input {found[0]} needs an axis of 1 or 3 channels.")


def _geometry(settings: ImageSettings, fixed: Extent) -> tuple[Size, list[Extent]]:
    """What to resize to, and the crops that follow."""
    size, crops = Size(), []
    if settings.do_resize and settings.size is not None:
        size = _as_size(settings.size)
        if not (_exact(size) or size.shortest_edge) or (size.shortest_edge and _exact(size)):
            raise InvalidModel("'size' needs either a height and a width, or a shortest_edge.")
        if settings.crop_pct:
            if not (edge := size.shortest_edge):
                raise InvalidModel("With 'crop_pct', 'size' needs a shortest_edge.")
            if settings.image_processor_type == "ConvNext" and edge >= _WARPED_FROM:
                size = _as_size(edge)
            else:
                size, crops = Size(shortest_edge=int(edge / settings.crop_pct)), [(edge, edge)]
    elif settings.do_resize and all(fixed):
        size = Size(width=fixed[0], height=fixed[1])
    if _taken(settings.do_center_crop, settings.crop_size):
        if not (crop := _exact(_as_size(settings.crop_size or Size()))):
            raise InvalidModel("To crop, 'crop_size' needs a height and a width.")
        crops.append(crop)
    return size, crops


def _levels(settings: ImageSettings, channels: int, info: TensorInfo) -> Array:
    """For each channel, what each of the 256 levels becomes."""
    levels = np.tile(np.arange(256.0), (channels, 1))
    whole = info.datatype.numpy.kind in "iub"
    rescale = not whole if settings.do_rescale is None else settings.do_rescale
    levels = (levels * settings.rescale_factor if rescale else levels).astype(np.float32)
    if _taken(settings.do_normalize, settings.image_mean, settings.image_std):
        given = settings.image_mean, settings.image_std
        mean, std = (np.array([] if x is None else x, np.float32).reshape(-1, 1) for x in given)
        if not {len(mean), len(std)} <= {1, channels}:
            raise InvalidModel(
                f"'image_mean' and 'image_std' each need one value, or {channels} for {info}."
            )
        levels = (levels - mean) / std
    with np.errstate(all="ignore"):
        cast = levels.astype(info.datatype.numpy)
    if whole and (cast != levels).any():
        raise InvalidModel(f"The image settings make values that {info} cannot hold.")
    return cast


def _resized(extent: Extent, size: Size) -> Extent:
    if not size.shortest_edge:
        return _exact(size) or extent
    short, long = sorted(extent)
    edge: float = size.shortest_edge
    if size.longest_edge and long / short * edge > size.longest_edge:
        edge = size.longest_edge * short / long
    if round(edge) == short:
        return extent
    short, long = round(edge), int(edge * long / short)
    return (short, long) if extent[0] < extent[1] else (long, short)


def _taken(wish: bool | None, *values: object) -> bool:
    return any(x is not None for x in values) if wish is None else wish


def _as_size(size: int | list[int] | Size) -> Size:
    if isinstance(size, Size):
        return size
    height, width = (size, size) if isinstance(size, int) else size
    return Size(height=height, width=width)


def _exact(size: Size) -> Extent | None:
    return (size.width, size.height) if size.width and size.height else None
