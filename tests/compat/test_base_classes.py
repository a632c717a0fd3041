"""A job's class derives from `Job` and from the project's own base class, whatever that derives from."""

from abc import ABC
from typing import Generic, TypeVar, get_origin

import pytest
from celery import Celery, Task

from teei.jobs import Job
from teei.jobs.api.job import OnTheProjectsBase
from teei.jobs.policies.declaration import Declaration

T = TypeVar("T")


class GenericFirst(Generic[T], Task): ...


class GenericLast(Task, Generic[T]): ...


class Abstract(Task, ABC): ...


@pytest.mark.parametrize("base", [GenericFirst, GenericLast, Abstract])
def test_a_job_can_have_the_base_class(base):
    def idle(run): ...

    declaration = Declaration(idle, None, {}, {"base": base}, ())
    app = Celery(set_as_current=False, fixups=[])
    task = app.task(idle, base=OnTheProjectsBase, declaration=declaration, shared=False, lazy=False)
    assert isinstance(task, Job) and isinstance(task, base)


def test_a_jobs_type_can_be_written_where_annotations_are_evaluated():
    assert get_origin(Job[[int], str]) is Job
    assert Job[..., None] | None
