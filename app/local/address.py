"""Where the API listens."""

import errno
import http.client
import socket
from contextlib import closing
from dataclasses import dataclass

from app.errors import SetupError

_REACHED_AT = {"0.0.0.0": "127.0.0.1", "": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def free(cls, host: str, port: int) -> "Address":
        """Checks that it can be bound. Port 0 picks a free one."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind((host, port))
                return cls(host, probe.getsockname()[1])
        except (OSError, TypeError) as error:
            if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
                raise SetupError(
                    f"Port {port} is already in use on {host}. Free it, or choose another with --port."
                ) from None
            raise SetupError(f"Can't listen on {host}:{port}: {error}. Check --host and --port.") from None

    @property
    def url(self) -> str:
        return f"http://{self._authority}"

    def is_ready(self) -> bool:
        with closing(http.client.HTTPConnection(self._authority, timeout=5)) as connection:
            try:
                connection.request("GET", "/readyz")
                return connection.getresponse().status == 200
            except (OSError, http.client.HTTPException):
                return False

    @property
    def _authority(self) -> str:
        host = _REACHED_AT.get(self.host, self.host)
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
