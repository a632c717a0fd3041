import uuid

import django.db.models.deletion
import timezone_field.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Mentee",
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
            name="Mentor",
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
            name="Session",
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
                ("room_deleted_at", models.DateTimeField(blank=True, null=True)),
                ("mentee", models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, to="mentorship.mentee")),
                ("mentor", models.ForeignKey(on_delete=django.db.models.deletion.PROTECT, to="mentorship.mentor")),
            ],
            options={
                "ordering": ["-starts_at"],
                "abstract": False,
                "indexes": [models.Index(fields=["status", "starts_at"], name="session_by_status")],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("ends_at__gt", models.F("starts_at"))),
                        name="session_ends_after_it_starts",
                        violation_error_message="It must end after it starts.",
                    )
                ],
            },
        ),
    ]
