"""Counting a vocabulary's n-grams in texts.

An n-gram is its words in UTF-8, with a space after each. Its bucket is the low bits of its CRC-32.
"""

from typing import NamedTuple

from snoek_engine.backends.cpu.calls import Address

SPACE, END = b" \n"  # what follows a word, and what follows a text
SCRATCH_PER_BYTE = 10  # the texts, an n-gram, and the two ends of a word for every second byte


class CountGrams(NamedTuple):
    """Scratch begins with the texts."""

    target: Address  # zeros, [texts, width]
    length: int  # of the texts, in bytes
    width: int
    least: int  # bytes in a word that counts
    shortest: int  # words in an n-gram
    longest: int
    farthest: int  # from one of its words to the next
    mask: int
    remainders: Address  # CRC-32's table, as int64
    buckets: Address  # int64: the first entry of each, and then the end
    entries: Address  # int64: where its bytes start, how many they are, and its column
    spellings: Address
