"""The packages of the `site` extra. After a plain install each may be missing, or be a project's own older one."""

from importlib import metadata

from django.core.exceptions import ImproperlyConfigured
from packaging.version import Version

OLDEST = {"flower": "2.2", "gunicorn": "25.1", "sentry-sdk": "3.1", "whitenoise": "6.9"}


def has(package: str) -> bool:
    try:
        return Version(metadata.version(package)) >= Version(OLDEST[package])
    except metadata.PackageNotFoundError:
        return False


def install_command(package: str) -> str:
    return f'pip install "{package}>={OLDEST[package]}"'


def require(package: str, purpose: str) -> None:
    if not has(package):
        raise ImproperlyConfigured(
            f"{purpose} needs {package} {OLDEST[package]} or newer. "
            f"Install teei with its `site` extra, or run: {install_command(package)}"
        )
