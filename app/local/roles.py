"""The command line of an Antiecho process."""

import sys


def antiecho_command(*arguments: str) -> list[str]:
    # -P keeps the current folder off the import path: it may have an `app` or `workers` of its own.
    return [sys.executable, "-P", "-m", "app.cli", *arguments]
