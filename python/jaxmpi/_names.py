"""Numbers that stand for things in compiled programs."""

import hashlib


def stable_name(*parts: object) -> int:
    """A positive 63-bit hash of the parts' reprs, the same in every process and every run."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1 | 1
