"""The arguments of each kernel: what planning writes on a tape, and what a kernel reads from it.

A kernel is called once for each chunk of its work; chunks may run on different threads.
Indices and strides count float32 values unless they say bytes. Images are channels-last.
Kernels trust these numbers. Planning derives all of them, and checks the shapes they come from.
"""

from enum import IntEnum
from typing import Annotated, NamedTuple, TypeAlias

from snoek_engine.backends.cpu.target import LANES

Address: TypeAlias = Annotated[int, "address"]  # 0 where an optional operand is absent
ARENA = 1 << 62  # ARENA + n is the address of byte n in the arena of whoever plays the tape


class Status(IntEnum):
    OK = 0
    NOT_FINITE = 1  # the rows that repair this one must run
    REFUSED = 2  # the data is at fault, and the run fails


class Function(IntEnum):
    IDENTITY = 0
    CLIP = 1
    ABS = 2
    ELU = 3
    ERF = 4
    EXP = 5
    GELU = 6
    GELU_TANH = 7
    HARD_SIGMOID = 8
    HARD_SWISH = 9
    LEAKY_RELU = 10
    NEG = 11
    RECIPROCAL = 12
    SIGMOID = 13
    SQRT = 14
    SWISH = 15
    TANH = 16
    LOG = 17


class Arithmetic(IntEnum):
    ADD = 0
    SUBTRACT = 1
    MULTIPLY = 2
    DIVIDE = 3
    MAXIMUM = 4
    MINIMUM = 5
    LESS = 6  # comparisons give 1.0 or 0.0
    LESS_OR_EQUAL = 7
    EQUAL = 8


class Activation(NamedTuple):
    function: int = Function.IDENTITY
    alpha: float = 0.0  # CLIP's lower bound
    beta: float = 0.0  # CLIP's upper bound


class Epilogue(NamedTuple):
    """What follows a sum of products: activation(sum + bias + residual)."""

    bias: Address = 0
    residual: Address = 0  # laid out as the output is
    activation: Activation = Activation()


class Nest(NamedTuple):
    """Outer loops. `table` has a row for each, innermost first: a size, then operands' strides."""

    table: Address
    depth: int
    operands: int


class Patches(NamedTuple):
    """Where each row of a product's left operand lies: a run of `depth` values for each tap."""

    height: int
    width: int
    image_stride: int
    y_stride: int
    x_stride: int
    taps_y: int = 1
    taps_x: int = 1
    tap_y_stride: int = 0
    tap_x_stride: int = 0


class Matrices(NamedTuple):
    a: Address
    patches: Patches
    b: Address  # packed as [columns / PANEL][taps * depth][PANEL]
    depth: int
    columns: int
    out: Address
    out_stride: int
    epilogue: Epilogue


class Product(NamedTuple):
    """Dense layers and convolutions. A chunk is a group, a block of rows and a block of panels."""

    matrices: Matrices  # of the first group
    rows: int
    group_stride: int  # of `a`
    row_block: int
    panel_block: int


class Matrix(NamedTuple):
    address: Address
    row_stride: int
    column_stride: int


class BatchedProduct(NamedTuple):
    """Both operands vary. A chunk is one pair of matrices and a block of panels."""

    a: Matrix
    b: Matrix
    out: Matrix
    batch: Nest
    rows: int
    depth: int
    columns: int
    panel_block: int


class Attention(NamedTuple):
    """softmax(query @ key * scale + mask) @ value. A chunk is one head."""

    query: Matrix
    key: Matrix
    value: Matrix
    mask: Matrix
    out: Matrix
    heads: Nest
    queries: int
    keys: int
    depth: int
    value_depth: int
    query_block: int
    scale: float
    zero_nan: int


class PackedAttention(NamedTuple):
    """The same for sequences that lie end to end. A chunk is one head."""

    whole: Attention  # as if all the tokens were one sequence
    offsets: Address  # int64, and not to be trusted
    sequences: int
    longest: int  # that the mask has room for


class Images(NamedTuple):
    address: Address
    height: int
    width: int
    channels: int


class Stage(IntEnum):
    ALL = 0  # a chunk is a block of tiles, taken through all three stages in scratch memory
    INPUT = 1  # a chunk is a tile
    PRODUCT = 2  # a chunk is a point
    OUTPUT = 3  # a chunk is a tile


# Winograd's scratch begins with one tile in mid-transform, then the addresses of its 36 pixels.
TILE_VALUES = 36 * LANES
TILE_SCRATCH = 2 * TILE_VALUES


class Winograd(NamedTuple):
    """A 3x3 convolution of stride 1, as a product at each point of transformed tiles."""

    stage: int
    source: Images
    target: Images
    weights: Address
    zeros: Address  # a pixel of padding
    planes: Address  # for stages that run apart
    epilogue: Epilogue
    top: int
    left: int
    side: int  # of an output tile: 2 or 4
    tiles: int
    block: int
    source_plane: int
    target_plane: int


class Axis(NamedTuple):
    taps: int
    stride: int
    dilation: int
    before: int


class Gathering(IntEnum):
    WEIGHTED = 0
    MAXIMUM = 1
    MEAN = 2
    MEAN_WITH_PADDING = 3


class Slide(NamedTuple):
    """Depthwise convolution and pooling. A chunk is a line of the output."""

    gathering: int
    source: Images
    target: Images
    y: Axis
    x: Axis
    weights: Address  # [taps][channels]
    epilogue: Epilogue


class Unary(NamedTuple):
    activation: Activation
    source: Address
    target: Address
    length: int
    block: int


class Binary(NamedTuple):
    """A chunk is one step of `outer`. Column strides are 1, or 0 for a broadcast operand."""

    arithmetic: int
    target: Matrix
    left: Matrix
    right: Matrix
    outer: Nest
    rows: int
    columns: int


class Copy(NamedTuple):
    """A chunk is one step of `outer`. Strides count items of `size` bytes."""

    size: int
    target: Matrix
    source: Matrix
    outer: Nest
    rows: int
    columns: int


class Pad(NamedTuple):
    """Images of any strides, into the middle of zeros. A chunk is a line of the target."""

    source: Images
    target: Images
    top: int
    left: int
    image_stride: int
    channel_stride: int
    y_stride: int
    x_stride: int


class ToFloat(NamedTuple):
    """From int64, int32, or (with a size of 1) uint8 or bool."""

    size: int
    source: Address
    target: Address
    length: int


class Gather(NamedTuple):
    """target[i, j] = source[i, indices[j]], for items of `size` bytes."""

    source: Address
    indices: Address
    target: Address
    outer: int
    choices: int
    length: int
    size: int
    index_size: int


class Rows(NamedTuple):
    """Dense rows in and out. A chunk is a block of them."""

    source: Address
    target: Address
    rows: int
    columns: int
    block: int


class Softmax(NamedTuple):
    rows: Rows


class LayerNorm(NamedTuple):
    rows: Rows
    scale: Address
    bias: Address
    epsilon: float


class Reduce(NamedTuple):
    """Each row is [length][columns], and becomes [columns] times `scale`."""

    arithmetic: int  # ADD or MAXIMUM
    rows: Rows
    length: int
    scale: float


class Lstm(NamedTuple):
    """One direction, through all of time."""

    driven: Address  # [steps][batch][4 * hidden]: what the inputs and the biases add to the gates
    weights: Address
    initial: Address  # the hidden state
    cells: Address  # updated in place
    out: Address
    out_stride: int  # between steps
    steps: int
    batch: int
    hidden: int
    backwards: int


class Source(NamedTuple):
    """Of random bits."""

    key: Address  # for each part, its request's key and its number
    part_size: int
    stream: int


class Noise(NamedTuple):
    source: Source
    target: Address
    length: int
    block: int
    normal: int


class Draw(NamedTuple):
    """`samples` classes from each row of logits, as integers of `size` bytes."""

    source: Source
    logits: Address
    target: Address
    rows: int
    columns: int
    samples: int
    size: int


class ArgMax(NamedTuple):
    source: Address
    target: Address
    rows: int
    columns: int


class Forest(NamedTuple):
    """The sums of a tree ensemble's votes, as `Trees` describes it. A chunk is a block of rows."""

    source: Address
    target: Address
    nodes: Address  # six words each: the feature, its two bounds, and the three children
    roots: Address
    starts: Address
    targets: Address
    weights: Address
    rows: int
    features: int
    columns: int
    trees: int
    row_block: int
    tree_block: int


class Distances(NamedTuple):
    """Squared, from one row of `a` (a chunk) to each row of `b`."""

    a: Address
    b: Address
    target: Address
    others: int
    depth: int


class Lookup(NamedTuple):
    """Of int64 values, among sorted keys."""

    source: Address
    target: Address
    keys: Address
    positions: Address
    length: int
    distinct: int
    absent: int  # the result for a value that is no key
    required: int


class ToInteger(NamedTuple):
    """To int64."""

    source: Address
    target: Address
    length: int
    undefined: int  # the result for NaN, and beyond the range


class Couple(NamedTuple):
    """A chunk is a row."""

    source: Address
    target: Address
    classes: int
    rounds: int
    tolerance: float


class TopK(NamedTuple):
    """A chunk is a row."""

    source: Address
    values: Address
    indices: Address
    columns: int
    k: int
    largest: int


class Blend(NamedTuple):
    """A chunk is a [size][inner] of the source, which becomes [length][inner]."""

    source: Address
    target: Address
    taps: Address  # [length][width], of int64
    weights: Address
    width: int
    size: int
    length: int
    inner: int


class Levels(NamedTuple):
    source: Address
    target: Address
    scale: Address
    zero: Address
    length: int
    block: int
    low: float
    high: float


class LevelRange(NamedTuple):
    source: Address
    scale: Address
    zero: Address
    length: int


class Header(NamedTuple):
    """Precedes a kernel's arguments on the tape."""

    kernel: int
    length: int  # of the row, in bytes
    chunks: int
    repairs: int  # whether it runs only if the last ordinary row was NOT_FINITE


class Play(NamedTuple):
    """One thread's share of a run."""

    tape: int
    rows: int
    arena: int
    scratch: int
    busy: int  # counts the threads that are computing anywhere in the process
    thread: int = 0  # 0 is the caller's own
    threads: int = 1
    team: int = 0  # `team_bytes` of zeros that the run's threads share, if there are several
    budget: int = 0  # a helper leaves when more than this many threads are busy


def team_bytes(threads: int) -> int:
    return 64 * (2 + threads)
