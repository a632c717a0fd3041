"""What a meeting's status can be, and the rules that the database holds for every calendar."""

from datetime import UTC, datetime

from django.contrib.postgres.constraints import ExclusionConstraint
from django.contrib.postgres.fields import BigIntegerRangeField, DateTimeRangeField, RangeOperators
from django.db import models
from django.db.models import F, Func, Q, Value


class Status(models.TextChoices):
    REQUESTED = "requested"
    CONFIRMED = "confirmed"
    DECLINED = "declined"
    CANCELLED = "cancelled"
    ATTENDED = "attended"
    NO_SHOW = "no-show", "No-show"
    NO_ROOM = "no-room", "Had no room"
    NO_LINK = "no-link", "Had no link"


LIVE = [Status.REQUESTED, Status.CONFIRMED]
BOUND = Q(status__in=LIVE, predates_rules=False)


def in_one_place(person: str) -> ExclusionConstraint:
    # Comparing ids with = would need btree_gist, which not every role may install. A range of one id needs nothing.
    who = Func(F(person), F(person), Value("[]"), function="int8range", output_field=BigIntegerRangeField())
    when = Func(F("starts_at"), F("ends_at"), function="tstzrange", output_field=DateTimeRangeField())
    return ExclusionConstraint(
        name=f"{person}_in_one_place",
        expressions=[(who, RangeOperators.OVERLAPS), (when, RangeOperators.OVERLAPS)],
        condition=BOUND,
    )


ENDS_AFTER_IT_STARTS = models.CheckConstraint(
    condition=Q(ends_at__gt=F("starts_at")),
    name="%(class)s_ends_after_it_starts",
    violation_error_message="It must end after it starts.",
)

# A constraint cannot read the clock, so the forms hold the nearer limits.
AGES_AWAY = datetime(2200, 1, 1, tzinfo=UTC)
NOT_AGES_AWAY = models.CheckConstraint(condition=~BOUND | Q(ends_at__lt=AGES_AWAY), name="%(class)s_not_ages_away")
