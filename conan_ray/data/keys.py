"""64-bit hashes that stand in for sentences and pairs, so that millions compare in little memory."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash


def mix(keys: np.ndarray) -> np.ndarray:
    """The SplitMix64 step: a bijection of uint64 whose outputs look independent."""
    keys = keys + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> 27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> 31)


def seeded(keys: np.ndarray, seed: int) -> np.ndarray:
    """Random bits for each key, which depend on nothing but that key and the seed."""
    return mix(keys.astype(np.uint64) ^ mix(np.array([seed], np.uint64)))


def text_keys(texts: pa.ChunkedArray) -> np.ndarray:
    """Texts that differ only in letter case get one key."""
    chunks = (pc.utf8_lower(chunk).cast(pa.binary()).to_numpy(zero_copy_only=False) for chunk in texts.chunks)
    keys = [np.fromiter(map(xxhash.xxh3_64_intdigest, chunk), np.uint64, len(chunk)) for chunk in chunks]
    return np.concatenate([np.empty(0, np.uint64), *keys])


def unordered(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return mix(first) + mix(second)


def pair_keys(pairs: pa.Table) -> np.ndarray:
    """One key for a pair, its duplicates and its reverse."""
    return unordered(text_keys(pairs["premise"]), text_keys(pairs["hypothesis"]))
