"""tests/backend has the rest, for Django 6."""

from importlib import import_module

import django
import pytest


@pytest.mark.versions
@pytest.mark.skipif(django.VERSION >= (6,), reason="It is about Django 5.2.")
@pytest.mark.parametrize("name", ["jobs.backend", "teei.jobs.backend"])
def test_importing_the_backend_says_that_it_needs_django_6(name):
    with pytest.raises(ImportError, match=r"came with Django 6\.0, and this is Django 5\.2.*Upgrade Django"):
        import_module(name)
