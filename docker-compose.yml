# docker compose run --rm api antiecho keys create --tenant main --admin    (once: prints your key)
# docker compose up --detach --scale api=2 --scale worker=2
# Settings come from .env (see .env.example). docs/deployment.md has the rest.
name: antiecho

x-antiecho: &antiecho
  build: .
  init: true
  env_file:
    - path: .env
      required: false
  environment:
    ANTIECHO_DATABASE_URL: postgresql://antiecho@postgres:5432/antiecho
    ANTIECHO_REDIS_URL: redis://redis:6379/0
    PGPASSWORD: &database-password ${POSTGRES_PASSWORD:-antiecho}
  networks: [storage, default]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-long-running: &long-running
  <<: *antiecho
  restart: unless-stopped
  stop_grace_period: 40s # more than ANTIECHO_DRAIN_SECONDS
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

x-check-timing: &check-timing
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 30s

x-heartbeat-check: &heartbeat-check
  <<: *check-timing
  test: [CMD-SHELL, "find /tmp/heartbeat -mmin -2 | grep -q ."]

services:
  postgres:
    image: pgvector/pgvector:pg18
    command: [postgres, -c, max_connections=300, -c, log_error_verbosity=terse]
    environment:
      POSTGRES_USER: antiecho
      POSTGRES_PASSWORD: *database-password
    volumes: ["postgres:/var/lib/postgresql"]
    networks: [storage]
    shm_size: 256mb
    restart: unless-stopped
    healthcheck:
      <<: *check-timing
      interval: 2s
      # Over TCP, since the image's first-run setup answers on its socket before the real server is up.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, antiecho]

  redis:
    image: redis:7-alpine
    # It holds only locks and nudges. Postgres has everything that must last.
    command: [redis-server, --save, "", --appendonly, "no"]
    networks: [storage]
    restart: unless-stopped
    healthcheck:
      <<: *check-timing
      interval: 2s
      test: [CMD, redis-cli, ping]

  migrate:
    <<: *antiecho
    command: [antiecho, migrate]
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: *long-running
    command: [antiecho, api, --host, 0.0.0.0, --port, "8000"]
    healthcheck:
      <<: *check-timing
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/readyz', timeout=4)"]

  worker:
    <<: *long-running
    command: [antiecho, worker, --heartbeat-file, /tmp/heartbeat]
    healthcheck: *heartbeat-check

  beat:
    <<: *long-running
    command: [antiecho, beat, --heartbeat-file, /tmp/heartbeat]
    healthcheck: *heartbeat-check
    deploy:
      replicas: 1

  # The one published port, in front of however many API containers there are.
  proxy:
    image: nginx:stable-alpine
    volumes: ["./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    ports: ["${PUBLISH_ON:-127.0.0.1:8000}:8080"]
    depends_on: [api]
    restart: unless-stopped
    stop_grace_period: 40s
    healthcheck:
      <<: *check-timing
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/healthz"]

networks:
  storage:
    internal: true

volumes:
  postgres:
