"""Settings, from the environment. Every default is the one that is safe in production; docs/site.md lists them."""

from pathlib import Path
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from teei import env, extra, schedule, sentry

PACKAGE_DIR = Path(__file__).resolve().parent

SECRET_KEY = env.required("SECRET_KEY", "a long random string")
REDIS_URL = env.required("REDIS_URL", "redis://HOST:6379/0")
ENVIRONMENT = env.choice("ENVIRONMENT", ("production", "staging", "preview", "demo"), "production")
DEBUG = env.flag("DEBUG", False)
SITE_URL = env.url("SITE_URL")


# Django

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django.contrib.postgres",  # Django 6 refuses exclusion constraints without it.
    "django_celery_beat",
    "teei.jobs",
    "teei.health",
    "teei.operations",
    "teei.tutoring",
    "teei.mentorship",
    "teei.probes",
    "teei.evenhall",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    *(["whitenoise.middleware.WhiteNoiseMiddleware"] if extra.has("whitenoise") else []),  # wsgi.py insists on it.
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "teei.urls"
WSGI_APPLICATION = "teei.wsgi.application"
# The wheel carries templates/ inside the package; a checkout has it alongside.
_templates = [PACKAGE_DIR / "templates", PACKAGE_DIR.parent / "templates"]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": _templates,
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    },
    {
        "NAME": "text",  # For plain-text mail, where O'Neill must stay O'Neill.
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": _templates,
        "OPTIONS": {"autoescape": False},
    },
]
_database = env.database("DATABASE_URL")
DATABASES = {
    "default": {
        **_database,
        "OPTIONS": {"connect_timeout": 5, **_database["OPTIONS"]},
        "CONN_MAX_AGE": 60,
        "CONN_HEALTH_CHECKS": True,
        "DISABLE_SERVER_SIDE_CURSORS": True,  # They do not survive PgBouncer's transaction pooling.
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
USE_TZ = True
TIME_ZONE = env.text("TIME_ZONE", "UTC")

STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True  # Served from the apps themselves, so there is no collectstatic step to forget.

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"httpx": {"level": "WARNING"}},  # At INFO it logs whole URLs, and a webhook's URL is a secret.
}

# Security

HTTPS = env.flag("HTTPS", True)
ALLOWED_HOSTS = env.words("ALLOWED_HOSTS") or [urlsplit(SITE_URL).hostname or "localhost", "localhost", "127.0.0.1"]
SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = HTTPS
SECURE_HSTS_SECONDS = 365 * 24 * 3600 if HTTPS else 0
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if env.flag("TRUST_PROXY", False) else None
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]

# Who this process is, and what it may run

JOBS_OWNER = "language"
JOBS_DEPLOYMENT = env.text("JOBS_DEPLOYMENT", "language").lower()
if env.words("JOBS_ARMED"):  # Left unset it is an alarm, where "none" is a decision.
    JOBS_ARMED = env.choices("JOBS_ARMED", ("*", *schedule.GROUPS))
JOBS_HISTORY_DAYS = env.number("JOBS_HISTORY_DAYS", 30)
JOBS_LANES = schedule.LANES
JOBS_TASKS = {"jobs.outbox.mail": {"lane": "mail"}}

# Celery

CELERY_BROKER_URL = REDIS_URL
CELERY_TIMEZONE = TIME_ZONE
CELERY_BEAT_SCHEDULER = "teei.jobs.beat.Scheduler"
CELERY_BEAT_SCHEDULE = schedule.PINNED if JOBS_DEPLOYMENT == JOBS_OWNER else {}
CELERY_RESULT_EXPIRES = None  # There is no result backend, so beat need not add a task to clean one.
CELERY_WORKER_SEND_TASK_EVENTS = True  # For Flower.

# Health

HEALTH_TOKEN = env.text("HEALTH_TOKEN")
HEALTH_ALERT_EMAILS = env.words("HEALTH_ALERT_EMAILS")
HEALTH_ALERT_WEBHOOKS = env.words("HEALTH_ALERT_WEBHOOKS")
HEALTH_PEERS = env.words("HEALTH_PEERS")
HEALTH_PING_URL = env.text("HEALTH_PING_URL")
HEALTH_SENTRY_MONITORS = env.text("HEALTH_SENTRY_MONITORS")
HEALTH_FLOWER_URL = env.url("FLOWER_URL")
ESCALATION_EMAILS = env.words("ESCALATION_EMAILS") or HEALTH_ALERT_EMAILS

if SENTRY_DSN := env.text("SENTRY_DSN"):
    sentry.start(SENTRY_DSN, ENVIRONMENT)

# Outside services

DEFAULT_FROM_EMAIL = SERVER_EMAIL = env.text("DEFAULT_FROM_EMAIL", "teei@localhost")
EMAIL_HOST = env.text("EMAIL_HOST", "localhost")
EMAIL_PORT = env.number("EMAIL_PORT", 587)
EMAIL_HOST_USER = env.text("EMAIL_HOST_USER")
EMAIL_HOST_PASSWORD = env.text("EMAIL_HOST_PASSWORD")
EMAIL_USE_TLS = env.flag("EMAIL_USE_TLS", True)
EMAIL_TIMEOUT = 20

STAND_INS_URL = env.url("STAND_INS_URL")
if STAND_INS_URL:
    if ENVIRONMENT == "production":
        raise ImproperlyConfigured(
            "STAND_INS_URL is set in production, where jobs would succeed and reach nobody. "
            "Unset it, or set ENVIRONMENT to demo or staging."
        )
    EMAIL_BACKEND = "teei.services.stand_ins.mail.EmailBackend"

VIDEO_URL = env.url("VIDEO_URL", STAND_INS_URL and f"{STAND_INS_URL}/video")
VIDEO_TOKEN = env.text("VIDEO_TOKEN")
PUSH_URL = env.url("PUSH_URL", STAND_INS_URL and f"{STAND_INS_URL}/push")
PUSH_TOKEN = env.text("PUSH_TOKEN")
EVENHALL_URL = env.text("EVENHALL_URL", STAND_INS_URL and f"{STAND_INS_URL}/evenhall/")
EVENHALL_TOKEN = env.text("EVENHALL_TOKEN")
PROBES_ALLOW_PRIVATE = env.flag("PROBES_ALLOW_PRIVATE", bool(STAND_INS_URL))
PROBES_SIGNING_KEYS = env.words("PROBES_SIGNING_KEYS")
PROBES_HISTORY_DAYS = env.number("PROBES_HISTORY_DAYS", 0)  # 0 keeps every snapshot.

# A preview inherits production's variables and a copy of its rows. It must not act on either, page anyone, or
# send the ping that tells the world that production is alive.

if ENVIRONMENT == "preview":
    JOBS_DEPLOYMENT = "preview"
    JOBS_ARMED = []
    CELERY_BEAT_SCHEDULE = {}
    HEALTH_ALERT_EMAILS = HEALTH_ALERT_WEBHOOKS = HEALTH_PEERS = ESCALATION_EMAILS = []
    HEALTH_PING_URL = VIDEO_URL = PUSH_URL = EVENHALL_URL = ""
    EMAIL_BACKEND = "django.core.mail.backends.dummy.EmailBackend"
