import numpy as np
import pytest

from snoek_engine.backends.cpu.tape import Tape

UNIT = 16  # float32 values, which fill a cache line


@pytest.mark.parametrize("seed", range(5))
def test_a_tensor_gets_the_first_bytes_that_no_other_needs(seed):
    rng, tape = np.random.default_rng(seed), Tape(2**20, 1)
    needed_until = np.full(2**14, -1)  # for each cache line
    for position in range(300):
        for lines in rng.integers(1, 9, rng.integers(4)):
            free = np.lib.stride_tricks.sliding_window_view(needed_until < position, lines).all(1)
            buffer = tape.new((UNIT * int(lines),)).buffer
            assert buffer.offset == 4 * UNIT * free.argmax()
            buffer.last_use = position + int(rng.choice([0, 1, 2, 40]))
            needed_until[free.argmax() :][:lines] = buffer.last_use
        tape.release(position)
