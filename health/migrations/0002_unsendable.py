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
                    ("database", "No database"),
                    ("blind", "Cannot judge"),
                    ("never_armed", "JOBS_ARMED not set"),
                    ("no_owner", "No owner"),
                    ("owner_behind", "Owner is behind"),
                    ("broker_down", "Broker is down"),
                    ("no_worker", "No worker"),
                    ("deployment_silent", "Deployment not answering"),
                    ("workers_busy", "Workers are busy"),
                    ("lane_full", "Lane is full"),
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
    ]
