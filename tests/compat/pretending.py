"""Other versions than those installed. As CELERY_IMPORTS, this has a beat or a worker believe its `PRETEND` setting."""

import sys

from django.conf import settings

from teei.jobs.compat import versions


def describe(folder, package, version):
    """Write a package's metadata, and none of its code."""
    record = folder / f"{package.replace('-', '_')}-{version}.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n")
    return str(folder)


if folder := getattr(settings, "PRETEND", None):
    sys.path.insert(0, folder)
    versions.installed.cache_clear()
