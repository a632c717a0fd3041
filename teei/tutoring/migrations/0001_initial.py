import uuid

import django.db.models.deletion
import django.utils.timezone
import timezone_field.fields
from django.db import migrations, models

import teei.tutoring.models.notices


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Learner",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("email", models.EmailField(max_length=254, unique=True)),
                ("time_zone", timezone_field.fields.TimeZoneField(default="UTC")),
                (
                    "device",
                    models.CharField(
                        blank=True, help_text="The push token of their phone, if they have the app.", max_length=255
                    ),
                ),
                (
                    "wants_news",
                    models.BooleanField(default=True, help_text="If not, they hear only about their own bookings."),
                ),
            ],
            options={
                "ordering": ["name"],
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Notice",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, editable=False, primary_key=True, serialize=False)),
                (
                    "until",
                    models.DateTimeField(
                        default=teei.tutoring.models.notices.in_an_hour,
                        help_text="Followers who were not reached by then are not told.",
                    ),
                ),
            ],
            options={
                "verbose_name": "available-now notice",
            },
        ),
        migrations.CreateModel(
            name="Tutor",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("email", models.EmailField(max_length=254, unique=True)),
                ("time_zone", timezone_field.fields.TimeZoneField(default="UTC")),
            ],
            options={
                "ordering": ["name"],
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Booking",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("starts_at", models.DateTimeField()),
                ("ends_at", models.DateTimeField()),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("requested", "Requested"),
                            ("confirmed", "Confirmed"),
                            ("declined", "Declined"),
                            ("cancelled", "Cancelled"),
                            ("attended", "Attended"),
                            ("no-show", "No-show"),
                            ("no-room", "Had no room"),
                        ],
                        default="confirmed",
                        max_length=10,
                    ),
                ),
                ("room_name", models.UUIDField(default=uuid.uuid4, editable=False)),
                ("room_url", models.CharField(blank=True, max_length=2000, verbose_name="room")),
                ("host_joined_at", models.DateTimeField(blank=True, null=True)),
                ("guest_joined_at", models.DateTimeField(blank=True, null=True)),
                ("answer_by", models.DateTimeField(blank=True, null=True)),
                (
                    "learner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="bookings", to="tutoring.learner"
                    ),
                ),
                (
                    "tutor",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="bookings", to="tutoring.tutor"
                    ),
                ),
            ],
            options={
                "ordering": ["-starts_at"],
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="LifecycleEmail",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(choices=[("welcome", "Welcome"), ("win_back", "Win Back")], max_length=10)),
                ("subject", models.TextField()),
                ("body", models.TextField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("posted", "Handed to the outbox"),
                            ("dropped", "No longer wanted"),
                        ],
                        db_index=True,
                        default="waiting",
                        max_length=10,
                    ),
                ),
                ("queued_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("learner", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="tutoring.learner")),
            ],
        ),
        migrations.CreateModel(
            name="PushMessage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "state",
                    models.CharField(
                        choices=[("sent", "Sent"), ("failed", "Failed, to be retried"), ("abandoned", "Abandoned")],
                        db_index=True,
                        max_length=10,
                    ),
                ),
                ("error", models.TextField(blank=True)),
                ("tried_at", models.DateTimeField(auto_now=True)),
                ("learner", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="tutoring.learner")),
                (
                    "notice",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="pushes", to="tutoring.notice"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Recording",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "on_hold",
                    models.BooleanField(
                        default=False, help_text="Keep it past retention, such as for a safeguarding review."
                    ),
                ),
                ("deleted_at", models.DateTimeField(editable=False, null=True)),
                ("booking", models.OneToOneField(on_delete=django.db.models.deletion.PROTECT, to="tutoring.booking")),
            ],
        ),
        migrations.CreateModel(
            name="RecurringBooking",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("first_lesson", models.DateTimeField()),
                (
                    "active",
                    models.BooleanField(
                        default=True, help_text="Untick to book no more. Lessons already booked are kept."
                    ),
                ),
                ("weeks_booked", models.PositiveIntegerField(default=0, editable=False)),
                ("learner", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="tutoring.learner")),
                ("tutor", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="tutoring.tutor")),
            ],
        ),
        migrations.AddField(
            model_name="notice",
            name="tutor",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="tutoring.tutor"),
        ),
        migrations.AddField(
            model_name="learner",
            name="follows",
            field=models.ManyToManyField(blank=True, related_name="followers", to="tutoring.tutor"),
        ),
        migrations.CreateModel(
            name="Opening",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("starts_at", models.DateTimeField()),
                (
                    "held_for",
                    models.OneToOneField(
                        blank=True, null=True, on_delete=django.db.models.deletion.SET_NULL, to="tutoring.booking"
                    ),
                ),
                (
                    "tutor",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="openings", to="tutoring.tutor"
                    ),
                ),
            ],
            options={
                "ordering": ["-starts_at"],
                "constraints": [models.UniqueConstraint(fields=("tutor", "starts_at"), name="one_opening_at_a_time")],
            },
        ),
        migrations.AddIndex(
            model_name="booking",
            index=models.Index(fields=["status", "starts_at"], name="booking_by_status"),
        ),
        migrations.AddConstraint(
            model_name="booking",
            constraint=models.CheckConstraint(
                condition=models.Q(("ends_at__gt", models.F("starts_at"))),
                name="booking_ends_after_it_starts",
                violation_error_message="It must end after it starts.",
            ),
        ),
    ]
