import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("teei_health", "0001_initial"),
    ]

    operations = [
        migrations.AlterField(
            model_name="incident",
            name="cause",
            field=models.TextField(
                choices=[
                    ("fine", "Fine"),
                    ("never_ran", "Not run yet"),
                    ("not_watched", "Not watched"),
                    ("disarmed", "Disarmed"),
                    ("paused", "Paused"),
                    ("disabled", "Disabled"),
                    ("database", "Database trouble"),
                    ("blind", "Cannot judge"),
                    ("never_armed", "JOBS_ARMED not set"),
                    ("no_owner", "No owner"),
                    ("owner_behind", "Owner is behind"),
                    ("broker_down", "Broker is down"),
                    ("no_worker", "No worker"),
                    ("deployment_silent", "Deployment not answering"),
                    ("workers_busy", "Workers are busy"),
                    ("lane_full", "Lane is full"),
                    ("lane_at_limit", "Lane is at its limit"),
                    ("stock_beat", "Stock beat is ticking"),
                    ("owners_disagree", "Beats disagree"),
                    ("peer", "Peer is unhealthy"),
                    ("missing_row", "Missing row"),
                    ("broken_row", "Broken row"),
                    ("unknown_task", "Unknown task name"),
                    ("armed_unevenly", "Armed unevenly"),
                    ("unsendable", "Cannot be sent"),
                    ("always_late", "Slots keep being skipped"),
                    ("long_pause", "Long pause"),
                    ("long_run", "Long run, no limit"),
                    ("long_wait", "Held up by a flow"),
                    ("held_up", "Held up by a run"),
                    ("expired", "Not started in time"),
                    ("unreadable", "Unreadable row"),
                    ("uncertain", "Uncertain run"),
                    ("failed", "Failed"),
                    ("undispatched", "Not dispatched"),
                    ("retrying", "Retrying"),
                    ("degraded", "Degraded"),
                    ("backlog", "Backlog"),
                ]
            ),
        ),
        migrations.AddField(
            model_name="alert",
            name="holds_channel",
            field=models.BooleanField(
                db_default=False, default=False, help_text="The channel asked to be sent nothing until `next_try_at`."
            ),
        ),
        migrations.AddField(
            model_name="alert",
            name="summarised",
            field=models.BooleanField(db_default=False, default=False, help_text="It went as a line of a summary."),
        ),
        migrations.AddField(
            model_name="incident",
            name="alert_key",
            field=models.TextField(db_default="", default="", help_text="The key that its alerts have, if not `key`."),
        ),
        migrations.AddField(
            model_name="incident",
            name="merged_into",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="teei_health.incident",
            ),
        ),
        migrations.AddField(
            model_name="incident",
            name="notes",
            field=models.JSONField(db_default=[], default=list, help_text="Each has `verb`, `who`, `at` and `text`."),
        ),
        migrations.AddField(
            model_name="incident",
            name="shared_key",
            field=models.TextField(
                db_default="", default="", help_text="Its job and error, if several tasks had them."
            ),
        ),
        migrations.AddField(
            model_name="watch",
            name="channels",
            field=models.JSONField(help_text="The label of each of the watchdog's channels, by its digest.", null=True),
        ),
        migrations.AddField(
            model_name="watch",
            name="passed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AlterField(
            model_name="alert",
            name="kind",
            field=models.TextField(
                choices=[
                    ("opened", "Opened"),
                    ("escalated", "Escalated"),
                    ("reminder", "Reminder"),
                    ("recovered", "Recovered"),
                    ("test", "Test"),
                    ("summary", "Summary"),
                ]
            ),
        ),
        migrations.AlterField(
            model_name="incident",
            name="key",
            field=models.TextField(help_text="Its problem's. It changes when a job's trouble gains or loses company."),
        ),
        migrations.AlterField(
            model_name="incident",
            name="note",
            field=models.TextField(default="", help_text="Release 1's, which kept no author."),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(fields=["channel", "sent_at"], name="teei_alert_by_channel"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["shared_key", "opened_at"], name="teei_incident_by_shared_key"),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["silenced_until"], name="teei_incident_silenced"),
        ),
    ]
