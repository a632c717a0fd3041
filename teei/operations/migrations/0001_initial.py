from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="FeatureFlag",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "feature",
                    models.CharField(
                        choices=[
                            ("digest", "Tutors' daily digest"),
                            ("lifecycle-emails", "Delivery of lifecycle emails"),
                            ("push", "Push messages"),
                            ("recording-deletion", "Deletion of old recordings"),
                            ("win-back", "Winning back lapsed learners"),
                        ],
                        max_length=30,
                        unique=True,
                    ),
                ),
                (
                    "on",
                    models.BooleanField(
                        default=True, help_text="Takes effect at each job's next run. A feature with no flag is on."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="StaleJob",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                ("reason", models.TextField()),
                ("noticed_at", models.DateTimeField()),
                ("escalated_at", models.DateTimeField(null=True)),
                ("recovered_at", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("recovered_at", None)), fields=("name",), name="stale_once_at_a_time"
                    )
                ],
            },
        ),
    ]
