import datetime

import django.contrib.postgres.constraints
import django.contrib.postgres.fields.ranges
from django.db import migrations, models

# Rows that would break the new constraints are kept, and exempted. Of two that overlap, that is the later one made.
# The table is locked from the first new column on, so code that is still running cannot add another meanwhile.
EXEMPT = """
WITH live AS NOT MATERIALIZED (SELECT * FROM mentorship_session WHERE status IN ('requested', 'confirmed'))
UPDATE mentorship_session SET predates_rules = true WHERE id IN (
    SELECT id FROM live WHERE ends_at >= '2200-01-01 00:00+00'
    UNION
    SELECT later.id FROM live AS later JOIN live AS earlier USING (mentor_id)
    WHERE earlier.id < later.id AND earlier.starts_at < later.ends_at AND later.starts_at < earlier.ends_at
    UNION
    SELECT later.id FROM live AS later JOIN live AS earlier USING (mentee_id)
    WHERE earlier.id < later.id AND earlier.starts_at < later.ends_at AND later.starts_at < earlier.ends_at
)
"""


class Migration(migrations.Migration):
    dependencies = [
        ("mentorship", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="session",
            name="guest_link_mail",
            field=models.UUIDField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="session",
            name="guest_told_in_time",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name="session",
            name="host_link_mail",
            field=models.UUIDField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="session",
            name="host_told_in_time",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name="session",
            name="links_resent_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="session",
            name="predates_rules",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AddField(
            model_name="session",
            name="room_made_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AlterField(
            model_name="session",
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
        migrations.RunSQL(EXEMPT, migrations.RunSQL.noop),
        migrations.AddConstraint(
            model_name="session",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("predates_rules", False), ("status__in", ["requested", "confirmed"]), _negated=True),
                    ("ends_at__lt", datetime.datetime(2200, 1, 1, 0, 0, tzinfo=datetime.UTC)),
                    _connector="OR",
                ),
                name="session_not_ages_away",
            ),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=django.contrib.postgres.constraints.ExclusionConstraint(
                condition=models.Q(("predates_rules", False), ("status__in", ["requested", "confirmed"])),
                expressions=[
                    (
                        models.Func(
                            models.F("mentor"),
                            models.F("mentor"),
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
                name="mentor_in_one_place",
            ),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=django.contrib.postgres.constraints.ExclusionConstraint(
                condition=models.Q(("predates_rules", False), ("status__in", ["requested", "confirmed"])),
                expressions=[
                    (
                        models.Func(
                            models.F("mentee"),
                            models.F("mentee"),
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
                name="mentee_in_one_place",
            ),
        ),
    ]
