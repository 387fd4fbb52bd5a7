"""What decoders need beside Attention, which loading replaces by the standard's body for it."""

from typing import Literal

from pydantic import NonNegativeInt

from snoek_engine.operators.arguments import Flag, check_shape, checked_axis, like, widened
from snoek_engine.operators.indexing import check_indices
from snoek_engine.operators.registry import Array, namespace, operator, same_shape


@operator("RotaryEmbedding", shapes=same_shape)
def rotary_embedding(
    x: Array,
    cos_cache: Array,
    sin_cache: Array,
    position_ids: Array | None = None,
    /,
    *,
    interleaved: Flag = 0,
    num_heads: NonNegativeInt = 0,
    rotary_embedding_dim: NonNegativeInt = 0,
) -> Array:
    if x.ndim != 4 and (x.ndim != 3 or not num_heads or x.shape[2] % num_heads):
        raise ValueError("the input needs 4 axes, or 3 with a last one that num_heads divides")
    xp = namespace(x)
    y = widened(x).copy()
    # A view of the result: batch, position, head, and the head's elements.
    heads = (
        y.swapaxes(1, 2)
        if x.ndim == 4
        else y.reshape(*x.shape[:2], num_heads, x.shape[2] // num_heads)
    )
    half, odd = divmod(rotary_embedding_dim or heads.shape[3], 2)
    if odd or 2 * half > heads.shape[3]:
        raise ValueError(f"an even number of a head's {heads.shape[3]} elements must rotate")
    check_shape("sin_cache", sin_cache, cos_cache.shape)
    check_shape("cos_cache", cos_cache, (*cos_cache.shape[: 2 - (position_ids is not None)], half))
    angles = [cos_cache, sin_cache]
    if position_ids is not None:
        check_indices(position_ids, len(cos_cache), negative=False)
        angles = [cache.take(position_ids, 0) for cache in angles]
    cos, sin = (xp.broadcast_to(widened(a), (*heads.shape[:2], half))[:, :, None] for a in angles)
    turning = heads[..., : 2 * half]
    real = turning[..., ::2] if interleaved else turning[..., :half]
    imaginary = turning[..., 1::2] if interleaved else turning[..., half:]
    real[...], imaginary[...] = cos * real - sin * imaginary, sin * real + cos * imaginary
    return like(y, x)


@operator("TensorScatter", shapes=same_shape)
def tensor_scatter(
    cache: Array,
    update: Array,
    write_indices: Array | None = None,
    /,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Array:
    xp, axis = namespace(cache), checked_axis(axis, cache.ndim)
    if not axis or update.ndim != cache.ndim or update.shape[axis] > cache.shape[axis]:
        raise ValueError("the update must fit in the cache, along an axis other than the first")
    batch, room, length = len(cache), cache.shape[axis], update.shape[axis]
    check_shape("update", update, (*cache.shape[:axis], length, *cache.shape[axis + 1 :]))
    starts = xp.zeros(batch, int) if write_indices is None else xp.asarray(write_indices)
    check_shape("write_indices", starts, [batch])
    if mode == "linear":
        check_indices(starts, room - length + 1, negative=False)
    places = (starts[:, None] % max(room, 1) + xp.arange(length)) % max(room, 1)
    y = cache.copy()
    xp.moveaxis(y, axis, 1)[xp.arange(batch)[:, None], places] = xp.moveaxis(update, axis, 1)
    return y
