"""Chooses Winograd's tile for a convolution, transforms its weights, and plans its calls."""

import math
from functools import partial

import numpy as np
import onnx_ir as ir

from snoek_engine.backends.cpu.calls import Epilogue, Images
from snoek_engine.backends.cpu.calls.winograd import TILE_SCRATCH, Stage
from snoek_engine.backends.cpu.calls.winograd import Winograd as WinogradCall
from snoek_engine.backends.cpu.lowering.products import even_block
from snoek_engine.backends.cpu.memory import Weights
from snoek_engine.backends.cpu.tape import Tape
from snoek_engine.backends.cpu.target import PANEL, ROWS
from snoek_engine.backends.planned.arena import rounded_up
from snoek_engine.backends.planned.windows import FILTER_TRANSFORMS, winograd_filters
from snoek_engine.operators import Array

LEAST_CHANNELS = 16  # with fewer, the transforms cost more than they save
CACHED_WEIGHTS = 4 * 2**20  # bytes; more are read from memory, which takes as long as 9 tiles do
BLOCK = 4 * ROWS  # tiles that go through all three stages together


def _best_side(pairs: int, output: ir.Shape | None) -> int:
    """The tile that is quickest on one image, for this many pairs of channels."""
    sizes = [size for size in (output or ())[2:] if isinstance(size, int)]

    def cost(side: int) -> int:
        points, tiles = (side + 2) ** 2, math.prod(-(-size // side) for size in sizes)
        return points * max(tiles, 9 if 4 * points * pairs > CACHED_WEIGHTS else 1)

    return min(FILTER_TRANSFORMS, key=cost) if len(sizes) == 2 else 4


class Winograd:
    def __init__(self, filters: Array, output: ir.Shape | None, weights: Weights) -> None:
        columns, depth = filters.shape[:2]
        self._side = _best_side(depth * columns, output)
        self._points = (self._side + 2) ** 2
        transformed = partial(winograd_filters, filters, self._side)
        self._weights = weights.pack((self._points, depth, columns), transformed)
        self._zeros = weights.store(np.zeros(depth, np.float32))

    def add(
        self,
        tape: Tape,
        images: int,
        source: Images,
        target: Images,
        before: tuple[int, ...],
        epilogue: Epilogue,
    ) -> None:
        tiles = images * -(-target.height // self._side) * -(-target.width // self._side)
        fused = tiles >= 4 * BLOCK  # else there are too few blocks to share among threads
        # Each block reads all the weights, so layers with more of those take larger blocks.
        most = max(BLOCK, rounded_up(min(source.channels, target.channels) // 3, ROWS))
        block = rounded_up(even_block(tiles, most, tape.threads), ROWS) if fused else tiles
        # The extra cache line keeps the planes from sharing cache sets.
        planes = [block * rounded_up(x.channels, PANEL) + 16 for x in (source, target)]
        size, work = self._points * sum(planes), self._points * source.channels * target.channels
        shared = 0 if fused else tape.new((size,)).address
        addresses = self._weights.address, self._zeros.address, shared
        (top, left), tiling = before, (self._side, tiles, block, planes[0], planes[1])
        call = WinogradCall(Stage.ALL, source, target, *addresses, epilogue, top, left, *tiling)
        if fused:
            tape.add(call, -(-tiles // block), work=tiles * work, scratch=TILE_SCRATCH + size)
            return
        tape.add(call._replace(stage=Stage.INPUT), tiles, scratch=TILE_SCRATCH)
        tape.add(call._replace(stage=Stage.PRODUCT), self._points, work=tiles * work)
        tape.add(call._replace(stage=Stage.OUTPUT), tiles, scratch=TILE_SCRATCH)
