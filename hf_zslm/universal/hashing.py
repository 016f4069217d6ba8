"""Hashes of n-gram contexts, and the sorted integer keys that attention buckets and n-gram counts are looked up by."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy import ndarray

from .alphabet import LINE_END_ID

MULTIPLIER = -0x61C8864680B583EB
_INVERSE = (pow(MULTIPLIER, -1, 2**64) + 2**63) % 2**64 - 2**63
_MAX_CHARACTER_SYMBOLS = 4
_MIN_PARALLEL_SIZE, _MAX_THREADS = 1 << 16, 4
HISTORY_LENGTH = 128  # symbols before a position that its hashes are computed from, when a text is read in parts


def mix_bits(values: ndarray) -> ndarray:
    """Make the high bits of each int64 depend on all of its bits."""
    return (values ^ (values >> 29)) * MULTIPLIER


def hash_contexts(ids: ndarray, is_start: ndarray, traits: ndarray, orders: Sequence[int]) -> ndarray:
    """Hash the last `order` case-folded characters at each position, for each of `orders`.

    UTF-8 trail bytes and combining marks extend the preceding character. A context includes the newline that starts
    its line, and nothing before that.

    Args:
        ids: [positions] symbol ids.
        is_start: [positions], true where an independent sequence starts, which includes position 0.
        traits: [vocabulary, 2], each symbol's lower-case id and whether it extends a character.
        orders: The context lengths, in characters.

    Returns:
        [orders, positions] int64 hashes.
    """
    folded, continues = traits[ids, 0] + 1, (traits[ids, 1] > 0) & ~is_start
    partial = folded  # the character so far
    for _ in range(_MAX_CHARACTER_SYMBOLS - 1 if continues.any() else 0):
        partial = np.where(continues, np.roll(partial, 1) * 4099 + folded, folded)
    partial = mix_bits(partial)
    index = (~continues).cumsum() - 1
    first = np.maximum.accumulate(index * (is_start | (ids == LINE_END_ID)))
    characters = partial[np.append(~continues[1:], True)]
    # A polynomial hash modulo 2^64. MULTIPLIER is invertible, so each context is a difference of two prefix sums.
    sums = np.append(0, (characters * np.full(len(characters), _INVERSE).cumprod()).cumsum())
    powers = np.full(len(characters), MULTIPLIER).cumprod()[index]
    lengths = np.array(orders)[:, None]
    starts = np.maximum(index + 1 - np.maximum(lengths, 1), first)
    return mix_bits(((sums[index] - sums[starts]) * powers + partial) * (lengths > 0))


def parallel_map(function: Callable, *arguments: Iterable, size: int) -> list:
    """`map` for NumPy work on `size` symbols in all, on several threads if that is large enough to repay them."""
    if size < _MIN_PARALLEL_SIZE:
        return list(map(function, *arguments))
    with ThreadPoolExecutor(min(_MAX_THREADS, torch.get_num_threads())) as pool:
        return list(pool.map(function, *arguments))


def expand_ranges(starts: ndarray, sizes: ndarray) -> ndarray:
    """Concatenate `range(starts[i], starts[i] + sizes[i])` over i."""
    return (starts + sizes - sizes.cumsum()).repeat(sizes) + np.arange(sizes.sum())
