"""A whole run, from a dict of arrays to another, as a built-in function of Python."""

from typing import NamedTuple


class Port(NamedTuple):
    """An input or an output. Objects are given by their addresses."""

    name: int
    like: int  # an array of its type and shape
    place: int  # where its bytes lie during a run
    size: int  # the bytes to copy
    fixed: int  # the bytes of an input that must be those of `like`, since planning read them


class Python(NamedTuple):
    """What differs from one interpreter to the next."""

    header: int  # the bytes that every object begins with. Its type is the last word of them.
    none: int
    dict_type: int
    array_type: int
    same_types: int  # numpy's PyArray_EquivTypes
    new_array: int  # and PyArray_NewFromDescr


class Shortcut(NamedTuple):
    python: Python
    ports: int  # those of the inputs, then those of the outputs
    inputs: int
    outputs: int
    key: int  # where the key to sample with goes, or 0
    player: int
    play: int
