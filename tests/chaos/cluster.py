"""Two API processes, two workers and beat on their own Postgres and Redis, and what can befall them."""

import os
import signal
import time
from contextlib import contextmanager

import redis

from app.settings import Settings
from app.storage.database import run_once
from app.storage.migrate import migrate
from app.storage.repositories.api_keys import create_key
from tests.support.servers import Servers

_LOCK_TTL_SECONDS = 1
# Short waits, so that what a fault leaves behind is cleared within the run.
_SETTINGS = {
    "ANTIECHO_SWEEP_SECONDS": "1",
    "ANTIECHO_JOB_LEASE_SECONDS": "3",
    "ANTIECHO_LOCK_TTL_SECONDS": str(_LOCK_TTL_SECONDS),
    "ANTIECHO_POLICY__FORGET_UNDO_SECONDS": "1",
    "ANTIECHO_LOG_LEVEL": "warning",
}


class Cluster:
    def __init__(self, servers):
        self.postgres, self.redis = servers.postgres, servers.redis
        self.database_url = servers.create_database()
        migrate(self.database_url)
        settings = Settings(database_url=self.database_url, _env_file=None)
        self.api_key = run_once(settings, lambda database: create_key(database, "chaos"))
        env = servers.env(self.database_url, **_SETTINGS)
        self.apis = [servers.api(env, wait=False) for _ in range(2)]
        self.workers = [servers.worker(env) for _ in range(2)]
        self.beat = servers.beat(env)
        for api in self.apis:
            api.wait_ready()

    @property
    def processes(self):
        return [*self.apis, *self.workers, self.beat]


@contextmanager
def running_cluster():
    with Servers() as servers:
        yield Cluster(servers)


def kill_api(cluster, random):
    api = random.choice(cluster.apis)
    _restart(api, api.kill, random)
    api.wait_ready()


def freeze_api(cluster, random):
    """For longer than a lock lives, so that it wakes up holding locks that others have taken since."""
    _freeze(random.choice(cluster.apis), _LOCK_TTL_SECONDS * 1.5)


def kill_worker(cluster, random):
    worker = random.choice(cluster.workers)
    _restart(worker, worker.kill, random)


def kill_beat(cluster, random):
    _restart(cluster.beat, cluster.beat.kill, random)


def restart_postgres(cluster, random):
    _restart(cluster.postgres, cluster.postgres.stop, random)


def kill_postgres(cluster, random):
    _restart(cluster.postgres, cluster.postgres.kill, random)


def restart_redis(cluster, random):
    _restart(cluster.redis, cluster.redis.stop, random)


def flush_redis(cluster, _):
    with redis.Redis.from_url(cluster.redis.url, socket_timeout=30) as client:
        client.flushall()


def freeze_redis(cluster, random):
    _freeze(cluster.redis, random.uniform(1, 1.5))


ESSENTIAL_FAULTS = (kill_api, kill_worker, kill_postgres, restart_redis, flush_redis)
FAULTS = (*ESSENTIAL_FAULTS, freeze_api, kill_beat, restart_postgres, freeze_redis, kill_api)


def _restart(process, end, random):
    end()
    time.sleep(random.uniform(0, 1))
    process.start()


def _freeze(process, seconds):
    os.kill(process.pid, signal.SIGSTOP)
    try:
        time.sleep(seconds)
    finally:
        os.kill(process.pid, signal.SIGCONT)
