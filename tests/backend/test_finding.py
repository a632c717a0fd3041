"""A process finds its tasks in the code, and a task that it would not find cannot be enqueued."""

import sys
from functools import partial
from importlib import import_module

import pytest
from celery import current_app
from django.core import checks
from django.tasks import default_task_backend, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist

from teei.jobs.models import Run
from teei.jobs.policies import registry
from tests.support import driver
from tests.support.controls import must_fail

SELL = "\ndef sell():\n    return 'sold'\n"
A_TASK = f"from django.tasks import task\n@task{SELL}"
FATAL = "raise SystemExit('This was not to be imported.')\n"


def undecorated():
    pass


def complaints():
    found = checks.run_checks()
    return [(each.id, str(each)) for each in found if each.id.startswith(("teei.E07", "teei.W07"))]


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("views.py", A_TASK),
        ("deep/in/__init__.py", A_TASK),
        ("mail.py", f"from django.tasks import (\n    TaskContext,\n    task as deferred,\n)\n@deferred{SELL}"),
        ("mail.py", f"from django import db, tasks\n@tasks.task{SELL}"),
        ("mail.py", f"import django.tasks\n@django.tasks.task{SELL}"),
        ("tasks/mail.py", f"from tests.backend.shop.tasks import task\n@task{SELL}"),
    ],
    ids=range(6),
)
def test_a_task_is_found_in_any_module_of_an_app(write_package, path, source):
    app = write_package({path: source})
    assert f"{app}/{path[:-3]}/sell".replace("/__init__", "").replace("/", ".") in registry.jobs()


def test_control_celery_alone_would_not_find_it(remove_guard, request):
    remove_guard("reading the apps' modules")
    must_fail(partial(test_a_task_is_found_in_any_module_of_an_app, path="views.py", source=A_TASK), request)


def test_no_other_module_is_imported_and_no_lazy_object_is_woken(write_package):
    passed_over = ("tests.py", "tests/a.py", "test_a.py", "migrations/a.py", "__main__.py", "a-script.py")
    lazy = "from django.utils.functional import SimpleLazyObject\nlazy = SimpleLazyObject(lambda: 1 / 0)\n"
    files = {"script.py": FATAL, "views.py": f"from django.tasks import task_backends\n{FATAL}", "a.py": A_TASK + lazy}
    app = write_package(files | dict.fromkeys(passed_over, A_TASK + FATAL))

    assert [name for name in registry.jobs() if name.startswith(app)] == [f"{app}.a.sell"]
    assert complaints() == []


def test_nothing_is_searched_once_another_backend_is_chosen(write_package, settings):
    settings.TASKS = {"default": {"BACKEND": "django.tasks.backends.dummy.DummyBackend"}}
    write_package({"views.py": A_TASK + FATAL})
    assert not [name for name in registry.jobs() if "shop" in name]


def test_a_stored_name_is_never_imported(write_package, worker):
    package = write_package({"a.py": A_TASK + FATAL}, installed=False)
    run_id = driver.enqueue_by_name(f"{package}.a.sell", "[[],{}]", "a key")

    with pytest.raises(TaskResultDoesNotExist, match="no task in this code"):
        default_task_backend.get_result(run_id)
    assert package not in sys.modules


def test_a_task_outside_the_apps_is_refused_until_celery_imports_it(write_package, worker, settings):
    module = write_package({"a.py": A_TASK}, installed=False) + ".a"
    sell, advice = import_module(module).sell, f"add {module!r} to CELERY_IMPORTS"

    with pytest.raises(InvalidTask, match=advice):
        sell.enqueue()
    ((check, words),) = complaints()
    assert (check, advice in words, Run.objects.count()) == ("teei.W071", True, 0)

    settings.CELERY_IMPORTS = [module]
    sell.enqueue()
    assert (worker.run_due(), complaints()) == (["succeeded"], [])


def test_control_its_run_would_be_stored_for_nobody(write_package, worker, remove_guard):
    sell = import_module(write_package({"a.py": A_TASK}, installed=False) + ".a").sell
    remove_guard("refusing a task that no worker finds")
    sell.enqueue()
    assert Run.objects.get().job.rpartition(".")[0] not in import_module("teei.jobs.backend.finding").modules()


def test_a_task_that_is_made_on_the_spot_is_refused(worker):
    with pytest.raises(InvalidTask, match="Put @task on it"):
        task(undecorated).enqueue()


def test_two_tasks_of_one_name_are_not_mixed_up(write_package, worker):
    app = write_package({"a.py": "from django.tasks import task\none, two = task(lambda: 1), task(lambda: 2)"})
    module = import_module(f"{app}.a")

    with pytest.raises(InvalidTask, match="same name"):
        module.two.enqueue()
    result = module.one.enqueue()
    worker.run_due()
    assert module.one.get_result(result.id).return_value == 1


def test_another_backends_task_can_be_sent_here(write_package, worker, settings):
    settings.TASKS = {
        "default": {"BACKEND": "django.tasks.backends.dummy.DummyBackend", "QUEUES": []},
        "durable": settings.TASKS["default"],
    }
    name = write_package({"a.py": A_TASK}) + ".a"
    assert f"{name}.sell" in registry.jobs()

    sell = import_module(name).sell.using(backend="durable")
    result = sell.enqueue()
    worker.run_due()
    again = sell.get_result(result.id)
    assert (again.return_value, again.backend, again.task) == ("sold", "durable", sell)


def test_a_broken_module_is_named_and_stops_only_itself(write_package):
    app = write_package({"a.py": f"import no_such_thing\n{A_TASK}", "b.py": A_TASK})

    ((check, words),) = complaints()
    assert check == "teei.W070" and f"{app}.a" in words and "no_such_thing" in words
    assert f"{app}.b.sell" in current_app.tasks


def test_a_check_names_options_in_the_wrong_place_or_of_the_wrong_kind(shop, settings):
    settings.TASKS = {"default": {**settings.TASKS["default"], "OPTIONS": {"attempts": 5}}}
    settings.JOBS_TASKS = {shop.add.module_path: {"atempts": 5}}

    ((check, words),) = complaints()
    assert check == "teei.E070" and "JOBS_TASKS" in words
    assert any(each.id == "teei.E006" and "Did you mean 'attempts'" in each.msg for each in checks.run_checks())


def test_a_check_names_the_missing_app(settings):
    settings.INSTALLED_APPS = ["django.contrib.contenttypes"]
    assert "INSTALLED_APPS" in default_task_backend.check()[0].msg
