import datetime

import django.contrib.postgres.constraints
import django.contrib.postgres.fields.ranges
from django.contrib.postgres.operations import AddConstraintNotValid
from django.db import migrations, models

# Rows that would break the new constraints are kept, and exempted. Of two that overlap, that is the later one made.
# The table is locked from the first new column on, so code that is still running cannot add another meanwhile.
EXEMPT = """
WITH live AS NOT MATERIALIZED (SELECT * FROM tutoring_booking WHERE status IN ('requested', 'confirmed'))
UPDATE tutoring_booking SET predates_rules = true WHERE id IN (
    SELECT id FROM live WHERE ends_at >= '2200-01-01 00:00+00'
    UNION
    SELECT later.id FROM live AS later JOIN live AS earlier USING (tutor_id)
    WHERE earlier.id < later.id AND earlier.starts_at < later.ends_at AND later.starts_at < earlier.ends_at
    UNION
    SELECT later.id FROM live AS later JOIN live AS earlier USING (learner_id)
    WHERE earlier.id < later.id AND earlier.starts_at < later.ends_at AND later.starts_at < earlier.ends_at
)
"""


class Migration(migrations.Migration):
    dependencies = [
        ("tutoring", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="booking",
            name="guest_link_mail",
            field=models.UUIDField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="booking",
            name="guest_told_in_time",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name="booking",
            name="host_link_mail",
            field=models.UUIDField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="booking",
            name="host_told_in_time",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name="booking",
            name="links_resent_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="booking",
            name="predates_rules",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name="booking",
            name="room_deleted_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="booking",
            name="room_made_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AlterField(
            model_name="booking",
            name="status",
            field=models.CharField(
                choices=[
                    ("requested", "Requested"),
                    ("confirmed", "Confirmed"),
                    ("declined", "Declined"),
                    ("cancelled", "Cancelled"),
                    ("attended", "Attended"),
                    ("no-show", "No-show"),
                    ("no-room", "Had no room"),
                    ("no-link", "Had no link"),
                ],
                default="confirmed",
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="pushmessage",
            name="state",
            field=models.CharField(
                choices=[
                    ("sent", "Sent"),
                    ("failed", "Failed, to be retried"),
                    ("mailed", "Sent by email instead"),
                    ("abandoned", "Abandoned"),
                ],
                db_index=True,
                max_length=10,
            ),
        ),
        AddConstraintNotValid(  # Stored notices are not checked.
            model_name="notice",
            constraint=models.CheckConstraint(
                condition=models.Q(("until__lt", datetime.datetime(2200, 1, 1, 0, 0, tzinfo=datetime.UTC))),
                name="notice_not_ages_away",
            ),
        ),
        migrations.RunSQL(EXEMPT, migrations.RunSQL.noop),
        migrations.AddConstraint(
            model_name="booking",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("predates_rules", False), ("status__in", ["requested", "confirmed"]), _negated=True),
                    ("ends_at__lt", datetime.datetime(2200, 1, 1, 0, 0, tzinfo=datetime.UTC)),
                    _connector="OR",
                ),
                name="booking_not_ages_away",
            ),
        ),
        migrations.AddConstraint(
            model_name="booking",
            constraint=django.contrib.postgres.constraints.ExclusionConstraint(
                condition=models.Q(("predates_rules", False), ("status__in", ["requested", "confirmed"])),
                expressions=[
                    (
                        models.Func(
                            models.F("tutor"),
                            models.F("tutor"),
                            models.Value("[]"),
                            function="int8range",
                            output_field=django.contrib.postgres.fields.ranges.BigIntegerRangeField(),
                        ),
                        "&&",
                    ),
                    (
                        models.Func(
                            models.F("starts_at"),
                            models.F("ends_at"),
                            function="tstzrange",
                            output_field=django.contrib.postgres.fields.ranges.DateTimeRangeField(),
                        ),
                        "&&",
                    ),
                ],
                name="tutor_in_one_place",
            ),
        ),
        migrations.AddConstraint(
            model_name="booking",
            constraint=django.contrib.postgres.constraints.ExclusionConstraint(
                condition=models.Q(("predates_rules", False), ("status__in", ["requested", "confirmed"])),
                expressions=[
                    (
                        models.Func(
                            models.F("learner"),
                            models.F("learner"),
                            models.Value("[]"),
                            function="int8range",
                            output_field=django.contrib.postgres.fields.ranges.BigIntegerRangeField(),
                        ),
                        "&&",
                    ),
                    (
                        models.Func(
                            models.F("starts_at"),
                            models.F("ends_at"),
                            function="tstzrange",
                            output_field=django.contrib.postgres.fields.ranges.DateTimeRangeField(),
                        ),
                        "&&",
                    ),
                ],
                name="learner_in_one_place",
            ),
        ),
    ]
