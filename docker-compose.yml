# The same stack as `teei up`. It is the demo unless .env says otherwise: see docs/production.md.
# Each `command` of ours names a process in the Procfile.
name: teei

x-teei: &teei
  build: .
  init: true
  restart: unless-stopped
  env_file: [{path: .env, required: false}]
  environment:
    ENVIRONMENT: ${ENVIRONMENT:-demo}
    SITE_URL: ${SITE_URL:-http://web:8000}
    FLOWER_URL: ${FLOWER_URL:-http://127.0.0.1:${FLOWER_HOST_PORT:-5555}}
    SECRETS_DIR: /secrets
    DATABASE_HOST: postgres:5432
    REDIS_HOST: redis:6379
    STAND_INS_HOST: standins:8025
  volumes: ["secrets:/secrets:ro"]
  depends_on:
    release: {condition: service_completed_successfully}

x-checks: &checks
  interval: 30s
  timeout: 20s
  start_period: 60s

x-worker: &worker
  <<: *teei
  stop_grace_period: 60s

services:
  secrets:
    <<: *teei
    command: secrets
    restart: "no"
    volumes: ["secrets:/secrets"]
    depends_on: {}

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: teei
      POSTGRES_DB: postgres
      POSTGRES_PASSWORD_FILE: /secrets/postgresql
    volumes: ["postgres:/var/lib/postgresql/data", "secrets:/secrets:ro"]
    healthcheck:
      # Over TCP, because the server that the image runs while it creates its data listens only on a socket.
      test: pg_isready --host 127.0.0.1 --port 5432 --username teei --dbname postgres
      interval: 3s
      start_period: 60s
    depends_on:
      secrets: {condition: service_completed_successfully}

  redis:
    image: redis:7
    command: redis-server /secrets/redis.conf
    restart: unless-stopped
    volumes: ["redis:/data", "secrets:/secrets:ro"]
    healthcheck:
      test: REDISCLI_AUTH=$$(cat /secrets/redis) redis-cli -p 6379 ping | grep -q PONG
      interval: 3s
      start_period: 60s
    depends_on:
      secrets: {condition: service_completed_successfully}

  release:
    <<: *teei
    command: release
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}

  web:
    <<: *teei
    command: web
    ports: ["127.0.0.1:${WEB_HOST_PORT:-8000}:8000"]
    healthcheck: {<<: *checks, test: python -m teei.stack.ports 8000}

  beat:
    <<: *teei
    command: beat

  worker:
    <<: *worker
    command: worker
    healthcheck:
      <<: *checks
      test: python -m teei.stack.container celery -A teei inspect ping --timeout 10 -d language@$$(hostname)

  mentorship:
    <<: *worker
    command: mentorship
    healthcheck:
      <<: *checks
      test: python -m teei.stack.container celery -A teei inspect ping --timeout 10 -d mentorship@$$(hostname)

  watchdog:
    <<: *teei
    command: watchdog

  flower:
    <<: *teei
    command: flower
    ports: ["127.0.0.1:${FLOWER_HOST_PORT:-5555}:5555"]
    healthcheck: {<<: *checks, test: python -m teei.stack.ports 5555}

  # Outside the demo these two end at once, having done nothing.
  standins:
    <<: *teei
    command: standins
    restart: on-failure
    ports: ["127.0.0.1:${STAND_INS_HOST_PORT:-8025}:8025"]

  demo:
    <<: *teei
    command: demo
    restart: "no"
    depends_on:
      flower: {condition: service_healthy}  # Flower shows only what it saw happen.
      standins: {condition: service_started}

volumes:
  postgres:
  redis:
  secrets:
