"""Content hashes. Stored ids and cache keys depend on these values, so they must never change."""

import hashlib
import json


def hash_bytes(content: bytes) -> str:
    """Return the first 20 hex digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:20]


def hash_values(*values: object) -> str:
    """Return `hash_bytes` of the JSON encoding of `values`, with sorted keys."""
    return hash_bytes(json.dumps(values, sort_keys=True).encode())
