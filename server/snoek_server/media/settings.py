"""The tables [text] and [image] of `model.toml`. The second has transformers' own keys."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveInt

PoolingMode = Literal["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]

MAX_SIDE = 2**15  # of an image, in pixels

Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid")


class TextSettings(_Table):
    """What is left out comes from the model's own files."""

    max_length: PositiveInt | None = None
    output: str | None = None  # that embeddings are made from
    pooling: PoolingMode | None = None
    normalize: bool | None = None


class Size(_Table):
    height: Side | None = None
    width: Side | None = None
    shortest_edge: Side | None = None
    longest_edge: Side | None = None


class ImageSettings(_Table):
    """A step is taken if its values are given, unless it is turned off."""

    input: str | None = None  # that takes the pixels
    image_processor_type: str | None = None
    do_resize: bool = True
    size: Side | Size | Annotated[list[Side], Field(min_length=2, max_length=2)] | None = None
    resample: Literal[0, 1, 2, 3, 4, 5] = 2  # Pillow's numbers; this one is bilinear
    crop_pct: Annotated[float, Field(ge=0.1, le=1)] | None = None
    do_center_crop: bool | None = None
    crop_size: Side | Size | Annotated[list[Side], Field(min_length=2, max_length=2)] | None = None
    do_flip_channel_order: bool = False
    do_rescale: bool | None = None
    rescale_factor: Positive = 1 / 255
    do_normalize: bool | None = None
    image_mean: FiniteFloat | list[FiniteFloat] | None = None
    image_std: Positive | list[Positive] | None = None
    max_pixels: PositiveInt = 2**26
