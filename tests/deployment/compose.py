"""docker-compose.yml, as Compose itself reads it."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support.servers import clean_env, require_program

ROOT = Path(__file__).parents[2]


def compose_services(folder, env_file=None):
    """Reads a copy, so that the developer's own .env plays no part."""
    shutil.copy(ROOT / "docker-compose.yml", folder)
    if env_file is not None:
        (folder / ".env").write_text(env_file)
    command = [*_compose_command(), "config", "--format", "json"]
    env = {name: value for name, value in clean_env().items() if name != "POSTGRES_PASSWORD"}
    result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


def _compose_command():
    plugin = ["docker", "compose"]
    if shutil.which("docker") and not subprocess.run([*plugin, "version"], capture_output=True).returncode:
        return plugin
    return [require_program("docker-compose")]
