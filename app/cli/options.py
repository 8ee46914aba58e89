"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000

Host = Annotated[str, typer.Option(help="Address to listen on. Beyond loopback, an API key must exist.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="Port to listen on. 0 picks a free one.")]
DataDir = Annotated[
    Path | None,
    typer.Option(help="Folder of the embedded servers.", show_default="ANTIECHO_DATA_DIR, or .antiecho"),
]
