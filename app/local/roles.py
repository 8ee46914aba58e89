"""How to start an Antiecho process."""

import sys

# Processes that share this folder report their metrics as one. It is read when prometheus_client loads.
METRICS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"


def antiecho_command(*arguments: str) -> list[str]:
    # -P keeps the current folder off the import path: it may have an `app` or `workers` of its own.
    return [sys.executable, "-P", "-m", "app.cli", *arguments]
