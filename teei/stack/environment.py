"""The variables that a stack fills in for its processes. Whatever a person has set wins."""

import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from teei.stack.files import kept_secret

SECRETS = ("SECRET_KEY", "HEALTH_TOKEN", "ADMIN_PASSWORD", "FLOWER_PASSWORD")


def given() -> dict[str, str]:
    """The environment without its blank variables, which count as unset."""
    return {name: value for name, value in os.environ.items() if value.strip()}


def forget_other_brokers() -> None:
    """Celery prefers its own variables to any setting, and one left over in a shell may name a real broker."""
    for name in [name for name in os.environ if name.startswith(("CELERY_BROKER", "CELERY_RESULT", "CELERY_CONFIG"))]:
        del os.environ[name]


def secrets(folder: Path) -> dict[str, str]:
    return {name: kept_secret(folder / name.lower(), 32 if name == "SECRET_KEY" else 12) for name in SECRETS}


def is_demo(env: Mapping[str, str]) -> bool:
    return env.get("ENVIRONMENT", "").strip().lower() == "demo"


def demo(stand_ins_url: str) -> dict[str, str]:
    """Only the demo is armed by default: it talks to nothing but the stand-ins."""
    return {
        "JOBS_ARMED": "*",
        "HTTPS": "off",
        "STAND_INS_URL": stand_ins_url,
        "HEALTH_ALERT_EMAILS": "operator@demo.invalid",
    }


def this_python() -> dict[str, str]:
    """Makes `python`, `celery` and `gunicorn` mean ours, whether or not the virtual environment is activated."""
    env = {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]), "PYTHONUNBUFFERED": "1"}
    if sys.platform == "darwin":
        # macOS ends a forked child that touches its frameworks, as libpq's search for Kerberos does.
        env |= {"OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES", "PGGSSENCMODE": "disable"}
    return env
