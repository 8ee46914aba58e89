"""Keyed digests: they recognise a key or a message again without revealing it."""

from hashlib import blake2b


class Digests:
    def __init__(self, secret: bytes) -> None:
        self._keyed = blake2b(key=secret, digest_size=16)

    def of(self, data: bytes | str) -> bytes:
        digest = self._keyed.copy()
        digest.update(data.encode("utf-8", "surrogatepass") if isinstance(data, str) else data)
        return digest.digest()

    def as_bigint(self, data: bytes) -> int:
        return int.from_bytes(self.of(data)[:8], signed=True)
