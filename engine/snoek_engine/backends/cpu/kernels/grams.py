"""Splits texts at spaces, and looks each n-gram up in a hash table."""

from numba import float32, int64, uint8

from snoek_engine.backends.cpu.calls import Status
from snoek_engine.backends.cpu.calls.grams import END, SPACE, CountGrams
from snoek_engine.backends.cpu.kernels.language import inline
from snoek_engine.backends.cpu.kernels.memory import read, write

ONES = 0xFFFFFFFF


@inline
def _spell(words: int, first: int, step: int, count: int, gram: int) -> int:
    """Returns the n-gram's length."""
    size = 0
    for place in range(count):
        word = first + place * step
        for address in range(read(words, 2 * word, int64), read(words, 2 * word + 1, int64)):
            write(gram, size, read(address, 0, uint8))
            size += 1
        write(gram, size, uint8(SPACE))
        size += 1
    return size


@inline
def _column(p: CountGrams, gram: int, size: int) -> int:
    """-1 if the vocabulary lacks it."""
    crc = ONES
    for i in range(size):
        crc = crc >> 8 ^ read(p.remainders, (crc ^ int64(read(gram, i, uint8))) & 0xFF, int64)
    bucket = (crc ^ ONES) & p.mask
    for entry in range(read(p.buckets, bucket, int64), read(p.buckets, bucket + 1, int64)):
        if read(p.entries, 3 * entry + 1, int64) == size:
            known, i = p.spellings + read(p.entries, 3 * entry, int64), 0
            while i < size and read(known, i, uint8) == read(gram, i, uint8):
                i += 1
            if i == size:
                column: int = read(p.entries, 3 * entry + 2, int64)
                return column
    return -1


@inline
def _count(p: CountGrams, words: int, count: int, gram: int, row: int) -> None:
    for length in range(p.shortest, min(p.longest, count) + 1):
        farthest = min(p.farthest, (count - 1) // (length - 1)) if length > 1 else 1
        for step in range(1, farthest + 1):
            for first in range(count - (length - 1) * step):
                column = _column(p, gram, _spell(words, first, step, length, gram))
                if column >= 0:
                    write(row, column, read(row, column, float32) + float32(1))


def count_grams(p: CountGrams, chunk: int, scratch: int) -> int:
    gram, words = scratch + p.length, scratch + 2 * p.length
    start, count, row = scratch, 0, p.target
    for address in range(scratch, scratch + p.length):
        byte = read(address, 0, uint8)
        if (byte != SPACE) & (byte != END):
            continue
        if address - start >= p.least:
            write(words, 2 * count, start)
            write(words, 2 * count + 1, address)
            count += 1
        start = address + 1
        if byte == END:
            _count(p, words, count, gram, row)
            count, row = 0, row + 4 * p.width
    return Status.OK
