"""Django's querysets, responses and commands."""

from argparse import Action
from collections.abc import Callable
from typing import Any, NamedTuple, TextIO, TypeVar

from django.db.models import CharField, Model, QuerySet
from django.db.models.sql import Query

from teei.jobs.compat.versions import Need, Range

DJANGO = Range("django", "5.2", "7")

M = TypeVar("M", bound=Model)


class Shape(NamedTuple):
    """What was done to a queryset."""

    #: Only if `using()` chose one.
    database: str | None
    sliced: bool
    gives_values: bool
    #: Such as "union".
    combinator: str | None
    #: By distinct(fields) or a window function.
    rows_depend_on_others: bool
    locks: bool
    skips_locked: bool
    reversed: bool


def shape_of(queryset: Any) -> Shape:
    query = queryset.query
    windows = [part.contains_over_clause for part in (query.where, *query.annotation_select.values())]
    return Shape(
        database=queryset._db,
        sliced=query.is_sliced,
        gives_values=queryset._fields is not None,
        combinator=query.combinator,
        rows_depend_on_others=bool(query.distinct_fields) or any(windows),
        locks=query.select_for_update,
        skips_locked=query.select_for_update_skip_locked,
        reversed=not query.standard_ordering,
    )


def without_locks(queryset: QuerySet[Any]) -> QuerySet[Any]:
    copy = queryset.all()
    copy.query.select_for_update = False
    return copy


def sql_of(queryset: QuerySet[Any, Any], connection: Any) -> str:
    """With its parameters filled in."""
    return connection.ops.compose_sql(*queryset.query.get_compiler(connection=connection).as_sql())


def refuse_overlong(row: M) -> M:
    """In the first releases of Django 5.2, `bulk_create` cuts a text that is too long for its column, and says nothing."""
    for field in row._meta.concrete_fields:
        if (
            isinstance(field, CharField)
            and field.max_length
            and len(getattr(row, field.attname) or "") > field.max_length
        ):
            raise ValueError(f"Its {field.name} is longer than {field.max_length} characters.")
    return row


def keep_out_of_the_log(response: Any) -> None:
    """Django logs each 5xx response as an error, and mails the ADMINS."""
    response._has_been_logged = True


def stream_of(output: Any) -> TextIO:
    """What is behind a command's `stdout` or `stderr`, which end and colour each write."""
    return output._out


def before_checking_choice(parser: Any, action: Action, look: Callable[[str], object]) -> None:
    """Let `look` see what was typed for `action` before argparse can refuse it."""
    check = parser._check_value

    def look_and_check(checked: Action, value: str) -> None:
        if checked is action:
            look(value)
        check(checked, value)

    parser._check_value = look_and_check


NEEDS = (
    Need("see whether a queryset can be swept", DJANGO, lambda: not any(shape_of(QuerySet()))),
    Need("read a sweep's rows again", DJANGO, lambda: Query.get_compiler),
)
