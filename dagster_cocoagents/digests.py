"""Hashes and canonical JSON. Stored answers are found by these: a change makes users pay again."""

from hashlib import blake2b
from typing import BinaryIO

import msgspec

_canonical = msgspec.json.Encoder(order="deterministic")
_keyed_hasher = blake2b(digest_size=8, key=b"cocoagents")


def digest_bytes(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


def digest_stream(stream: BinaryIO) -> str:
    """The same digest as `digest_bytes`, without holding the bytes."""
    hasher = blake2b(digest_size=16)
    while block := stream.read(1 << 18):
        hasher.update(block)
    return hasher.hexdigest()


def digest(*values: object) -> str:
    """A digest of plain data, whatever order its mappings were filled in."""
    return digest_bytes(_canonical.encode(values))


def canonical_json(value: object) -> str:
    return _canonical.encode(value).decode()


def stable_hash(key: str) -> bytes:
    """Eight bytes that place a key in samples, buckets, partitions and reduce trees."""
    hasher = _keyed_hasher.copy()
    hasher.update(key.encode())
    return hasher.digest()
