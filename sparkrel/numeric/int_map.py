"""A hash map for kernels, from integer keys to 0, 1, 2, ..."""

from typing import NamedTuple

import numpy as np

from sparkrel.numeric.arrays import Array, kernel


class IntMap(NamedTuple):
    """Numbers distinct keys 0, 1, 2, ... up to a fixed capacity, so kernels can keep sums in plain arrays."""

    slots: Array
    keys: Array
    places: Array
    size: Array


def new_int_map(capacity: int) -> IntMap:
    slots = np.full(1 << (2 * capacity).bit_length(), -1, np.int32)
    return IntMap(slots, np.empty(capacity, np.int64), np.empty(capacity, np.int32), np.zeros(1, np.int64))


@kernel
def _slot(numbers: IntMap, key: int) -> int:
    mask = len(numbers.slots) - 1
    place = ((key * 0x2545F4914F6CDD1D) >> 32) & mask
    while numbers.slots[place] >= 0 and numbers.keys[numbers.slots[place]] != key:
        place = (place + 1) & mask
    return place


@kernel
def find(numbers: IntMap, key: int) -> int:
    """The key's number, or -1."""
    return numbers.slots[_slot(numbers, key)]


@kernel
def enter(numbers: IntMap, key: int) -> int:
    """The key's number, given out now if the key is new, or -1 if the map is full."""
    place = _slot(numbers, key)
    size = numbers.size[0]
    if numbers.slots[place] < 0 and size < len(numbers.keys):
        numbers.slots[place], numbers.keys[size], numbers.places[size] = size, key, place
        numbers.size[0] = size + 1
    return numbers.slots[place]


@kernel
def clear(numbers: IntMap) -> None:
    for number in range(numbers.size[0]):
        numbers.slots[numbers.places[number]] = -1
    numbers.size[0] = 0
