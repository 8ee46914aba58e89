import subprocess
import sys

import psutil

from app.local.address import Address
from app.local.leftovers import TAG_VARIABLE, is_alive, kill_tagged, tag_of
from app.local.process import Child, wait_until
from app.local.stack import Supervisor


def test_a_child_ends_when_its_parent_is_killed():
    parent = (
        "import os; from app.local.process import Child\n"
        "child = Child('sleeper', ['/bin/sleep', '120'], {}); child.start()\n"
        "print(child.pid, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", parent], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as run:
        child = psutil.Process(int(run.stdout.readline()))
        run.kill()
    assert wait_until(lambda: not is_alive(child), 30)


def test_a_child_that_ignores_the_request_to_stop_is_killed_with_its_own_children(tmp_path):
    child = Child(
        "deaf", ["/bin/sh", "-c", "trap '' TERM; /bin/sleep 120 & echo $!; wait"], {}, tmp_path / "log"
    )
    child.start()
    assert wait_until(child.log, 30)
    grandchild = psutil.Process(int(child.log()))
    child.stop(timeout=0.05)
    assert child.exit_code == -9
    assert wait_until(lambda: not is_alive(grandchild), 30)


def test_a_leftover_with_threads_has_let_go_of_its_port_once_it_is_killed(tmp_path):
    server = (
        "import socket, threading, time\n"
        "listener = socket.create_server(('127.0.0.1', 0))\n"
        "memory = b'x' * 400_000_000\n"  # which the last thread frees before it closes the port
        "for _ in range(8): threading.Thread(target=time.sleep, args=[120]).start()\n"
        "print(listener.getsockname()[1], flush=True)"
    )
    for _ in range(3):
        with subprocess.Popen(
            [sys.executable, "-c", server], env={TAG_VARIABLE: tag_of(tmp_path)}, stdout=subprocess.PIPE
        ) as leftover:
            port = int(leftover.stdout.readline())
            kill_tagged(tmp_path)
            assert Address.free("127.0.0.1", port).port == port
            assert not is_alive(psutil.Process(leftover.pid))  # though nobody has reaped it


def test_the_supervisor_outlasts_a_restart_that_fails(tmp_path):
    program = tmp_path / "program"
    child = Child("late", [program, "120"], {})
    supervisor = Supervisor([child])
    assert not wait_until(lambda: supervisor.restart_the_dead() or child.running, 0.4)
    program.symlink_to("/bin/sleep")
    assert wait_until(lambda: supervisor.restart_the_dead() or child.running, 30)
    child.kill()
