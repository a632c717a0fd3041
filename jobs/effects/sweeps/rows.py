"""A user's queryset, checked, and read in the ways that sweeps and claims need."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

from django.db import router
from django.db.models import AutoField, BigAutoField, Manager, Model, QuerySet, UUIDField

from teei.jobs import conf, db
from teei.jobs.compat import framework

#: Rows by their primary key as text, which is how one of any type is stored. Made before a job can change them.
Page = dict[str, Any]


class Rows:
    def __init__(self, queryset: QuerySet[Any] | Manager[Any], caller: str) -> None:
        if not isinstance(queryset, QuerySet | Manager):
            raise TypeError(
                f"{caller} takes a queryset, which it can read again after a crash, and this is "
                f"{type(queryset).__name__}. Write Model.objects.filter(...), or call run.once() in a loop."
            )
        if problem := _problem(queryset.all()):
            raise ValueError(f"{caller} cannot take this queryset of {queryset.model.__name__}. {problem}")
        self.meta = queryset.model._meta
        self.id_of = _spelling(self.meta.pk)
        # A router may send reads to a replica, which lags behind the effects.
        self._as_given = queryset.using(conf.database())
        self.locks = framework.shape_of(self._as_given).locks
        self._unlocked = framework.without_locks(self._as_given)
        by_key = self._unlocked.order_by("pk")
        self._by_key = by_key.reverse() if framework.shape_of(by_key).reversed else by_key

    def last_id(self) -> str | None:
        last = self._by_key.prefetch_related(None).last()
        return None if last is None else self.id_of(last)

    def between(self, after: str | None, last: str, size: int) -> Page:
        return self._page(self._range(after, last)[:size])

    def count_between(self, after: str | None, last: str, *, but: Iterable[str]) -> int:
        return self._count(self._range(after, last).exclude(pk__in=self._keys(but)))

    def count(self, up_to: int | None = None) -> int:
        return self._count(self._by_key, up_to)

    def spans(self, size: int) -> list[list[int | str]]:
        """The first and the last primary key of every `size` rows, as JSON can hold them."""
        ids = self._by_key.prefetch_related(None).values_list("pk", flat=True).distinct()
        spans, first = [], ids.first()
        while first is not None:
            rest = ids.filter(pk__gte=first)
            last, following = [*rest[size - 1 : size + 1], None, None][:2]
            if last is None:  # Fewer are left, or by now none.
                last = rest.last()
            spans.append([id if isinstance(id, int) else str(id) for id in (first, first if last is None else last)])
            first = following
        return spans

    def first(self, size: int) -> tuple[list[str], bool]:
        """The ids of the first rows in its own order, and whether there may be more."""
        items = list(self._in_order.prefetch_related(None)[:size])
        return list(self._page(items)), len(items) == size

    def in_order(self, chunk: int) -> Iterator[Any]:
        """Every row in its own order, through a server-side cursor. A pooler needs a transaction around this."""
        return self._in_order.iterator(chunk)

    def fetch(self, ids: list[str], *, lock: bool = False) -> Page:
        """Those of the rows that are still in the queryset, as they are now, in the order given."""
        queryset = (self._as_given if lock else self._unlocked).order_by("pk")
        found = self._page(queryset.filter(pk__in=self._keys(ids)))
        return {id: found[id] for id in ids if id in found}

    @cached_property
    def holds(self) -> str:
        """SQL for whether one row is still in the queryset. `identify` gives its parameters."""
        keys = self._by_key.order_by().values_list(*(field.attname for field in self.meta.pk_fields))
        sql = framework.sql_of(keys, db.connection())
        columns = [f"key{index}" for index in range(len(self.meta.pk_fields))]
        same = " AND ".join(f"swept.{column} = %({column})s" for column in columns)
        return f"EXISTS (SELECT FROM ({sql.replace('%', '%%')}) AS swept ({', '.join(columns)}) WHERE {same})"

    def identify(self, item: Model) -> dict[str, Any]:
        connection = db.connection()
        return {
            f"key{index}": field.get_db_prep_value(getattr(item, field.attname), connection)
            for index, field in enumerate(self.meta.pk_fields)
        }

    @property
    def _in_order(self) -> QuerySet[Any]:
        return self._unlocked.all() if self._unlocked.ordered else self._unlocked.order_by("pk")

    def _range(self, after: str | None, last: str) -> QuerySet[Any]:
        bounds = {"pk__lte": last} if after is None else {"pk__lte": last, "pk__gt": after}
        return self._by_key.filter(**{lookup: self.meta.pk.to_python(id) for lookup, id in bounds.items()})

    def _keys(self, ids: Iterable[str]) -> list[Any]:
        return [self.meta.pk.to_python(id) for id in ids]

    def _page(self, items: Iterable[Model]) -> Page:
        # A filter across a to-many relation repeats a row, which must still be visited once.
        return {self.id_of(item): item for item in items}

    def _count(self, queryset: QuerySet[Any], up_to: int | None = None) -> int:
        return queryset.order_by().values(*(field.attname for field in self.meta.pk_fields)).distinct()[:up_to].count()


def _spelling(pk: Any) -> Callable[[Model], str]:
    """From a row to its primary key as text. For the usual fields, Django's way is a slow `str()`."""
    if type(pk) in (AutoField, BigAutoField, UUIDField):
        return f"{{0.{pk.attname}}}".format
    return lambda item: str(pk.value_to_string(item))


def _problem(queryset: QuerySet[Any]) -> str | None:
    shape, model = framework.shape_of(queryset), queryset.model.__name__
    wrapped = f"Write {model}.objects.filter(pk__in=queryset.values('pk'))."
    chosen = shape.database
    written = router.db_for_write(queryset.model) if router.routers or not chosen else chosen
    if shape.sliced:
        return "It is sliced, so each change gives it other rows. Drop the slice; to a sweep or a claim, pass limit=."
    if written != conf.database():
        return (
            f"Its rows are written to the database {written!r}, and an effect commits with its key only in "
            f"JOBS_DATABASE, {conf.database()!r}. Drop .using(), route {model} there, or change JOBS_DATABASE."
        )
    if chosen not in (None, conf.database()):
        return f"It reads from the database {chosen!r}, which may lag behind the effects. Drop .using({chosen!r})."
    if shape.gives_values:
        return "It gives values, and rows are told apart by their primary key. Use .only() instead of .values()."
    if shape.combinator:
        return f"A {shape.combinator}() cannot be read a part at a time. {wrapped}"
    if shape.rows_depend_on_others:
        return f"With distinct(fields) or a window function, each part of it would give other answers. {wrapped}"
    if shape.skips_locked:
        return "With skip_locked, a row that is busy for a moment would be missed. Drop skip_locked=True."
    return None
