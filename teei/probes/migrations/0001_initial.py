import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Server",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=200, unique=True)),
                (
                    "url",
                    models.URLField(
                        max_length=2000,
                        validators=[django.core.validators.URLValidator(["http", "https"])],
                        verbose_name="URL",
                    ),
                ),
                (
                    "tier",
                    models.PositiveIntegerField(
                        choices=[(15, "Every 15 minutes"), (60, "Hourly"), (1440, "Daily")], default=15
                    ),
                ),
                ("enabled", models.BooleanField(default=True)),
                (
                    "due_at",
                    models.DateTimeField(default=django.utils.timezone.now, editable=False, verbose_name="next due"),
                ),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("enabled", True)), fields=["due_at", "id"], name="probes_due")
                ],
            },
        ),
        migrations.CreateModel(
            name="Round",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False, verbose_name="run")),
                ("started_at", models.DateTimeField(db_index=True)),
                (
                    "cut_short",
                    models.BooleanField(default=False, help_text="It was cancelled or lost, and finished afterwards."),
                ),
                ("servers", models.ManyToManyField(related_name="rounds", to="probes.server")),
            ],
        ),
        migrations.CreateModel(
            name="Snapshot",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("due_at", models.DateTimeField()),
                ("probed_at", models.DateTimeField(db_index=True)),
                ("host", models.TextField()),
                (
                    "state",
                    models.CharField(
                        choices=[("up", "Up"), ("down", "Down"), ("refused", "Not probed")], max_length=10
                    ),
                ),
                ("status", models.PositiveSmallIntegerField(null=True, verbose_name="HTTP status")),
                ("milliseconds", models.PositiveIntegerField()),
                ("body_sha256", models.CharField(blank=True, max_length=64, verbose_name="SHA-256 of the body")),
                ("detail", models.TextField()),
                ("signature", models.CharField(max_length=64)),
                (
                    "round",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT, related_name="snapshots", to="probes.round"
                    ),
                ),
                (
                    "server",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="snapshots",
                        to="probes.server",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("server", "due_at"), name="probes_one_snapshot_per_due_time")
                ],
            },
        ),
    ]
