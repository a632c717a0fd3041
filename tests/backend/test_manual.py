"""The examples in docs/django-tasks.md, as the files of a project."""

import re
from importlib import import_module

from django.core import mail

from teei.jobs.models import Ticket
from tests.support.manual import DOCS

FILES = re.findall(r"```python\n# (\S+)\n(.*?)```", (DOCS / "django-tasks.md").read_text(), re.DOTALL)


def test_the_examples_work_as_printed(write_package, worker, settings):
    exec("".join(source for path, source in FILES if path == "settings.py"), chosen := {})
    for name in filter(str.isupper, chosen):
        setattr(settings, name, chosen[name])
    write_package({path.removeprefix("store/"): source for path, source in FILES if "/" in path}, name="store")
    views = import_module("store.views")

    result_id = views.sign_up("ann", "ann@example.org")
    assert (views.was_welcomed(result_id), Ticket.objects.get().lane) == (False, "smtp")
    worker.run_due("mail")
    assert (views.was_welcomed(result_id), mail.outbox[0].body) == (True, "Hello, ann.")
