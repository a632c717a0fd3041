release: python -m teei.stack.release
web: gunicorn teei.wsgi --preload --threads 4 --no-control-socket --bind "${LISTEN:-0.0.0.0}:${PORT:-8000}"
beat: celery -A teei beat --loglevel INFO
worker: celery -A teei worker --loglevel INFO --hostname language@%h --concurrency "${WORKER_CONCURRENCY:-8}"
mentorship: JOBS_DEPLOYMENT=mentorship JOBS_ARMED="${MENTORSHIP_ARMED:-$JOBS_ARMED}" celery -A teei worker --loglevel INFO --hostname mentorship@%h --concurrency 2 --queues mentorship
watchdog: python -m django watchdog --settings teei.settings
flower: FLOWER_BASIC_AUTH="admin:${FLOWER_PASSWORD:?Flower needs a login, so set it}" celery -A teei flower --read_only --address="${LISTEN:-127.0.0.1}"
standins: python -m django standins --settings teei.settings --host "${LISTEN:-127.0.0.1}"
demo: python -m django demo --settings teei.settings
