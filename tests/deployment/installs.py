"""Installs outside the checkout. Slow and in need of a package index, so `make test-install` runs them."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

from app.local.process import wait_until
from tests.deployment.compose import ROOT
from tests.local.commands import assert_demo_shows_the_main_job, run
from tests.support.released import RELEASE
from tests.support.servers import START_SECONDS, Api, clean_env, free_port


def succeed(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=1200, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # each holds a whole environment


@pytest.fixture
def clone(folder):
    """Of what is committed."""
    succeed("git", "clone", "--quiet", ROOT, folder / "clone")
    return folder / "clone"


def demo_after_installing(requirement, folder):
    succeed(sys.executable, "-m", "venv", folder / "venv")
    succeed(folder / "venv/bin/pip", "install", "--constraint", ROOT / "constraints.txt", requirement)
    shutil.rmtree(folder / "clone")
    return run("demo", cwd=folder, program=folder / "venv/bin/antiecho")


def test_from_a_wheel(folder, clone):
    succeed(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, clone)
    (wheel,) = folder.glob("antiecho-*.whl")
    assert_demo_shows_the_main_job(demo_after_installing(f"{wheel}[local]", folder))


def test_from_a_git_url(folder, clone):
    url = clone.as_uri().replace("file://", "git+file://localhost")  # an older pip wants a host
    assert_demo_shows_the_main_job(demo_after_installing(f"antiecho[local] @ {url}", folder))


def test_the_dockerfiles_steps_make_an_install_that_works_offline(folder, clone):
    context, prefix = folder / "src", folder / "opt"
    context.mkdir()
    for name in re.findall(r"(?m)^!(\S+)", (clone / ".dockerignore").read_text()):
        (clone / name).rename(context / name)
    path = f"{prefix}/venv/bin:{Path(sys.executable).parent}:/usr/bin:/bin"
    env = {"PATH": path, "HF_HOME": prefix / "models"}

    build_stage = (clone / "Dockerfile").read_text().split("\nFROM ")[0]
    for step in re.findall(r"(?m)^RUN (.*)", build_stage):
        step = step.replace("/src", str(context)).replace("/opt/antiecho", str(prefix))
        succeed("/bin/sh", "-c", step, cwd=folder, env=clean_env(**env))
    shutil.rmtree(context)
    demo = run("demo", cwd=folder, program=prefix / "venv/bin/antiecho", HF_HUB_OFFLINE=1, **env)
    assert_demo_shows_the_main_job(demo)


@contextmanager
def running(command, folder, clone):
    port = free_port()
    env = {
        name: value for name, value in clean_env().items() if not name.startswith(("MAKE", "ARGS", "VENV"))
    }
    make = Api("make run", ["sh", "-c", f"{command} PORT={port}"], env, folder / f"{port}.log", cwd=clone)
    make.url = f"http://127.0.0.1:{port}"
    make.start()
    try:
        wait_until(lambda: not make.running or "curl " in make.log(), 1200, interval=1)
        assert make.is_ready(), make.log()
        with httpx2.Client(base_url=f"{make.url}/api/sessions/kept", timeout=60, trust_env=False) as http:
            yield http
    finally:
        make.stop(START_SECONDS)
    assert not make.is_ready()


def test_make_run_in_a_fresh_clone(folder, clone):
    with running("exec make run", folder, clone) as http:
        assert http.post("/context", json={"input": "Hello."}).status_code == 200
    assert succeed("git", "status", "--porcelain", cwd=clone) == ""


def test_one_command_upgrades_the_release_with_its_data(folder, clone):
    turn = {"json": {"input": "Where is it?", "output": "In Oslo."}, "headers": {"Idempotency-Key": "first"}}
    succeed("git", "checkout", "--quiet", "-B", "released", RELEASE, cwd=clone)
    with running("exec make run", folder, clone) as http:
        stored = http.post("/turns", **turn).json()
    with running("git pull origin HEAD && exec make run", folder, clone) as http:
        replayed = http.post("/turns", **turn)
        assert (replayed.json()["id"], replayed.headers["Idempotent-Replayed"]) == (stored["id"], "true")
        assert [thread["head_id"] for thread in http.get("/threads").json()["items"]] == [stored["id"]]
