"""What all our tables share: they live in `JOBS_DATABASE`, whatever the routers say."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

from django.db import models

from teei.jobs import conf

M = TypeVar("M", bound=models.Model)

#: A foreign key without a constraint. A constraint would lock the row it points to, and so let a frozen
#: process hold up a healthy one; and history outlives the rows it names.
LOOSE: dict[str, Any] = {"on_delete": models.DO_NOTHING, "db_constraint": False}

#: Arguments are stored as the JSON of `[args, kwargs]`.
NO_ARGUMENTS = "[[],{}]"


class Manager(models.Manager[M]):
    def get_queryset(self) -> models.QuerySet[M]:
        return super().get_queryset().using(conf.database())


class Model(models.Model):
    objects = Manager()

    class Meta:
        abstract = True
        app_label = "teei_jobs"  # Stated, so that a project that lacks the app gets as far as the check that says so.
        base_manager_name = "objects"
        default_permissions: ClassVar[Sequence[str]] = ()

    def save(self, **kwargs: Any) -> None:
        super().save(**{**kwargs, "using": conf.database()})

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        return super().delete(conf.database(), keep_parents)
