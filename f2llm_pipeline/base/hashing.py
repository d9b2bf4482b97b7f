"""Sampling keys and hashes of text. `docs/sampling.md` specifies the keys."""

import hashlib
from binascii import hexlify

import numpy as np
import pyarrow as pa
import xxhash

from f2llm_pipeline.base.arrays import TEXT, Array, text_offsets

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def mix(values: Array) -> Array:
    """SplitMix64's finaliser: a bijection on 64-bit words."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> np.uint64(31)))


def derive(keys: Array, numbers: Array) -> Array:
    """The key of item `number` under each parent key."""
    return mix(keys + numbers.astype(np.uint64) * _GOLDEN)


def row_keys(purpose: str, seed: int, path: str, rows: Array) -> Array:
    """Each purpose has keys of its own, so that one choice does not bias the next."""
    file_key = hashlib.sha256(f"{purpose}:{seed}:{path}".encode()).digest()
    return derive(np.frombuffer(file_key, "<u8", 1), rows + 1)


def _encoded(texts: pa.Array) -> list[bytes]:
    encoded: list[bytes] = texts.fill_null("").cast(pa.large_binary()).to_pylist()
    return encoded


def md5_hex(texts: pa.Array) -> pa.Array:
    # Copying a blank hash is quicker than having OpenSSL set up a new one.
    blank = hashlib.md5(usedforsecurity=False).copy
    digests = []
    for text in _encoded(texts):
        md5 = blank()
        md5.update(text)
        digests.append(md5.digest())
    offsets = pa.py_buffer(np.arange(len(texts) + 1, dtype=np.int64) * 32)
    data = pa.py_buffer(hexlify(b"".join(digests)))
    return pa.Array.from_buffers(TEXT, len(texts), [None, offsets, data])


def hash64(texts: pa.Array) -> Array:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, _encoded(texts)), np.uint64, len(texts))


def hash128(texts: pa.Array) -> Array:
    """Two words a text: wide enough to stand for the text among billions."""
    digests = b"".join(map(xxhash.xxh3_128_digest, _encoded(texts)))
    return np.frombuffer(digests, "<u8").reshape(-1, 2)


class _Words:
    """Reads eight bytes at once from every text of an array."""

    def __init__(self, texts: pa.Array) -> None:
        offsets, data = text_offsets(texts), texts.buffers()[2]
        self.starts: Array = offsets[:-1]
        self.lengths: Array = np.diff(offsets)
        if data is None or data.size < 8:
            data = bytes(data or b"").ljust(8)
        self._words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))

    def at(self, positions: Array | int) -> Array:
        """Bytes past the end of a text read as zero."""
        wanted: Array = self.starts + positions
        # Near the end of the buffer, read a little earlier and shift.
        read: Array = np.minimum(wanted, len(self._words) - 1)
        words = self._words[read] >> ((wanted - read) * 8).view(np.uint64)
        left: Array = self.lengths - positions
        return np.asarray(words & _LOW_BYTES.take(left, mode="clip"))


def sketch(texts: pa.Array) -> Array:
    """A cheap hash of each text's length, start and end. Equal texts agree on it."""
    words = _Words(texts)
    sketches = words.lengths.astype(np.uint64)
    for position in (0, np.maximum(words.lengths - 8, 0)):
        sketches = (sketches * _GOLDEN) ^ words.at(position)
    return mix(sketches)


def id_hash(ids: pa.Array, salt: int) -> Array:
    """A hash of all the bytes of short texts, with no Python object a text."""
    words = _Words(ids)
    hashes = derive(np.array([salt], np.uint64), words.lengths)
    for position in range(0, words.lengths.max(initial=0), 8):
        hashes = np.where(words.lengths > position, mix(hashes ^ words.at(position)), hashes)
    return hashes
