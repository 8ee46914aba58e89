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


def name_digest_sql(tenant: str, name: str) -> str:
    """Of a session's or a user's id. Postgres makes it, so that a lookup can fall back on it at no cost."""
    secret = "(SELECT value FROM secrets WHERE name = 'digests')"
    return f"sha256({secret} || sha256(convert_to({tenant}, 'UTF8')) || convert_to({name}, 'UTF8'))"
