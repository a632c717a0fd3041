"""Settings, from the environment. Every default is the one that is safe in production; docs/site.md lists them."""

from pathlib import Path

import dj_database_url

from teei import env, schedule, sentry

PACKAGE_DIR = Path(__file__).resolve().parent

SECRET_KEY = env.required("SECRET_KEY", "a long random string")
DATABASE_URL = env.required("DATABASE_URL", "postgres://USER:PASSWORD@HOST:5432/NAME")
REDIS_URL = env.required("REDIS_URL", "redis://HOST:6379/0")
ENVIRONMENT = env.choice("ENVIRONMENT", ("production", "staging", "preview", "demo"), "production")
DEBUG = env.flag("DEBUG", False)

# Django

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_celery_beat",
    "jobs",
    "health",
    "teei.operations",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "teei.urls"
WSGI_APPLICATION = "teei.wsgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # The wheel carries templates/ inside the package; a checkout has it alongside.
        "DIRS": [PACKAGE_DIR / "templates", PACKAGE_DIR.parent / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
DATABASES = {
    # A server-side cursor does not survive PgBouncer's transaction pooling.
    "default": dj_database_url.parse(
        DATABASE_URL, conn_max_age=60, conn_health_checks=True, disable_server_side_cursors=True
    )
}
DATABASES["default"]["OPTIONS"] = {"connect_timeout": 5, **(DATABASES["default"].get("OPTIONS") or {})}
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
ALLOWED_HOSTS = env.words("ALLOWED_HOSTS") or ["localhost", "127.0.0.1", "[::1]"]
SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = HTTPS
SECURE_HSTS_SECONDS = 365 * 24 * 3600 if HTTPS else 0
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if env.flag("TRUST_PROXY", False) else None
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]

# Who this process is, and what it may run

JOBS_OWNER = env.text("JOBS_OWNER", "language").lower()
JOBS_DEPLOYMENT = env.text("JOBS_DEPLOYMENT", "language").lower()
JOBS_ARMED = [group.lower() for group in env.words("JOBS_ARMED") if group.lower() != "none"]
if ENVIRONMENT == "preview":
    # A preview inherits production's variables and a copy of its rows, so it must not believe them.
    JOBS_DEPLOYMENT, JOBS_ARMED = f"preview-of-{JOBS_OWNER}", []
elif not env.words("JOBS_ARMED"):
    del JOBS_ARMED  # Forgetting to arm is an alarm; saying "none" is a decision.
JOBS_LANES = schedule.LANES

# Celery

CELERY_BROKER_URL = REDIS_URL
CELERY_TIMEZONE = TIME_ZONE
CELERY_BEAT_SCHEDULER = "jobs.beat.Scheduler"
CELERY_BEAT_SCHEDULE = schedule.PINNED if JOBS_DEPLOYMENT == JOBS_OWNER else {}
CELERY_RESULT_EXPIRES = None  # There is no result backend, so beat need not add a task to clean one.
CELERY_WORKER_SEND_TASK_EVENTS = True  # For Flower.

# Health

HEALTH_TOKEN = env.text("HEALTH_TOKEN")
HEALTH_ALERT_EMAILS = env.words("HEALTH_ALERT_EMAILS")
HEALTH_ALERT_WEBHOOKS = env.words("HEALTH_ALERT_WEBHOOKS")
HEALTH_PEERS = env.words("HEALTH_PEERS")
HEALTH_PING_URL = env.text("HEALTH_PING_URL")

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
