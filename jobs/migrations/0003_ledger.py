"""Admission, stored context, flows, limits and the ledger's functions. Release 1 goes on working: nothing that it uses changes."""

import uuid
from pathlib import Path
from typing import Any

from django.db import migrations, models

#: A released function is never edited. Its successor gets the next number, so old and new workers run side by side.
FUNCTIONS = (
    *("state", "wake", "claim", "finish", "release", "heads", "admit", "fence", "take_keys", "step", "summarise"),
    *("written", "earliest", "head_start", "await", "refuse", "allowance", "spend", "line_up", "take_turns"),
    *("open", "note", "claim_more", "finish_many"),
)
FOLDER = Path(__file__).parents[1] / "db" / "functions"

# A stream is the unsent runs that admission treats alike. It is derived, so it is right whoever wrote the row:
# release 1 may start a parked run, and leave it parked while its whole line waits for it.
#
# `writer` is the last transaction to have moved the row in an index that has bookmarks. A renewal is not one, and so
# still touches no index.
CREATE = r"""
ALTER TABLE teei_jobs_ticket ADD COLUMN stream text COLLATE "C" GENERATED ALWAYS AS (
    CASE WHEN sent_at IS NULL AND claimed_at IS NULL AND (NOT parked OR exclusive AND started_at IS NOT NULL) THEN
        lane || E'\x1f' || job || E'\x1f' || queue || E'\x1f' || "group" || E'\x1f' || origin
        || CASE WHEN urgent THEN '!' ELSE '' END
        || CASE WHEN lane <> '' AND started_at IS NOT NULL THEN '+' ELSE '' END
        || CASE WHEN lane <> '' AND partition <> '' THEN '#' ELSE '' END
        || CASE WHEN priority <> 0 THEN priority::text ELSE '' END
    END
) STORED, ADD COLUMN writer bigint GENERATED ALWAYS AS (teei_jobs_writer_v1(num_nulls(
    lane, job, queue, "group", origin, urgent, parked, exclusive, cursor_id, partition, priority,
    due_at, late_at, answer_by, sent_at, started_at, claimed_at
))) STORED;
ALTER TABLE teei_jobs_cursor ADD COLUMN writer bigint GENERATED ALWAYS AS (teei_jobs_writer_v1(num_nulls(wake_at))) STORED;
CREATE INDEX teei_ticket_by_writer ON teei_jobs_ticket (
    (CASE WHEN claimed_at IS NOT NULL THEN 'claimed' WHEN sent_at IS NOT NULL THEN 'sent' ELSE 'unsent' END), writer
);
CREATE INDEX teei_cursor_by_writer ON teei_jobs_cursor (writer);
CREATE INDEX teei_ticket_stream ON teei_jobs_ticket (stream, due_at) WHERE stream IS NOT NULL;
CREATE INDEX teei_ticket_sent_of_job ON teei_jobs_ticket (job, queue, sent_at) WHERE sent_at IS NOT NULL;
CREATE INDEX teei_ticket_unsendable ON teei_jobs_ticket (sent_at) WHERE send_error <> '';
CREATE INDEX teei_ticket_of_message ON teei_jobs_ticket (message_id) WHERE message_id IS NOT NULL;
CREATE INDEX teei_ticket_line ON teei_jobs_ticket (cursor_id, (origin = 'backfill'), due_at, run_id) WHERE exclusive;
CREATE INDEX teei_ticket_parked ON teei_jobs_ticket (cursor_id, (origin = 'backfill'), due_at, run_id) WHERE parked;
CREATE INDEX teei_ticket_failing ON teei_jobs_ticket (coalesce(cursor_id, 0), job, strikes DESC, started_at)
    WHERE strikes > 0;
CREATE INDEX teei_ticket_in_turns ON teei_jobs_ticket (stream, partition, due_at, run_id)
    WHERE stream IS NOT NULL AND partition <> '';
CREATE INDEX teei_ticket_in_flight ON teei_jobs_ticket (lane, partition)
    WHERE partition <> '' AND (sent_at IS NOT NULL OR claimed_at IS NOT NULL);
CREATE UNIQUE INDEX teei_one_per_debounce ON teei_jobs_ticket (debounce, (started_at IS NULL AND NOT urgent))
    WHERE debounce IS NOT NULL;
CREATE INDEX teei_ticket_debounced ON teei_jobs_ticket (debounce) WHERE debounce IS NOT NULL AND parked;
CREATE INDEX teei_ticket_kin ON teei_jobs_ticket (kin, (sent_at IS NOT NULL), due_at, run_id)
    WHERE kin IS NOT NULL AND claimed_at IS NULL;
ALTER TABLE teei_jobs_turn ALTER stream TYPE text COLLATE "C";
CREATE INDEX teei_pause_of_group ON teei_jobs_pause ("group") WHERE "group" IS NOT NULL;
"""
DROP = """
DROP INDEX teei_ticket_sent_of_job, teei_ticket_line, teei_ticket_failing, teei_pause_of_group;
ALTER TABLE teei_jobs_ticket DROP stream, DROP writer;
ALTER TABLE teei_jobs_cursor DROP writer;
DROP FUNCTION teei_jobs_writer_v1;
"""

# Release 1 takes these tables in either order, so waiting for one while holding another would deadlock with it. And
# while we wait, every heartbeat queues behind us. So each try is brief, and one that fails lets go of everything.
LOCK = """
DO $$
DECLARE
    usual text := current_setting('lock_timeout');
BEGIN
    -- This holds up no worker, and sends autovacuum away, which yields only to a longer wait than those below.
    LOCK teei_jobs_ticket, teei_jobs_run, teei_jobs_marker, teei_jobs_node, teei_jobs_pause, teei_jobs_cursor IN SHARE UPDATE EXCLUSIVE MODE;
    FOR try IN 1..100 LOOP
        BEGIN
            PERFORM set_config('lock_timeout', least(200 * try, 2000)::text, true);
            LOCK teei_jobs_ticket;
            PERFORM set_config('lock_timeout', '100', true);
            LOCK teei_jobs_run, teei_jobs_marker, teei_jobs_node, teei_jobs_pause, teei_jobs_cursor;
            PERFORM set_config('lock_timeout', usual, true);
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(least(0.2 * try, 1));
        END;
    END LOOP;
    RAISE lock_not_available USING
        MESSAGE = 'A long transaction has kept the tables of jobs in use for minutes, so nothing was migrated.',
        HINT = 'Let it end, or stop the workers, and migrate again. It may be a job, or a backup: see pg_stat_activity.';
END $$
"""


def lock(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(LOCK, params=None)


def function(name: str) -> str:
    return (FOLDER / f"{name}_v1.sql").read_text(encoding="utf-8")


def create(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "postgresql":
        for sql in (function("writer"), CREATE, *map(function, FUNCTIONS)):
            schema_editor.execute(sql, params=None)


def drop(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            f"DROP FUNCTION {', '.join(f'teei_jobs_{name}_v1' for name in FUNCTIONS)} CASCADE; {DROP}"
        )


class Migration(migrations.Migration):
    dependencies = [("teei_jobs", "0002_gate")]
    operations = [
        migrations.RunPython(lock, migrations.RunPython.noop),
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RenameModel("Marker", "RunSummary"),
                migrations.AlterModelTable("RunSummary", "teei_jobs_marker"),
                migrations.RenameField("Ticket", "strikes", "failures_in_a_row"),
                migrations.AlterField(
                    "Ticket",
                    "failures_in_a_row",
                    models.IntegerField(
                        db_column="strikes",
                        db_default=0,
                        help_text="Failed or lost attempts in a row, with no progress.",
                    ),
                ),
            ]
        ),
        migrations.AddField(
            model_name="node",
            name="demand",
            field=models.JSONField(
                help_text="What it has lately taken from its queues; see admission.Demand.", null=True
            ),
        ),
        migrations.AddField(
            model_name="node",
            name="holds",
            field=models.JSONField(
                help_text="The runs whose messages it has fetched, and not finished with.", null=True
            ),
        ),
        migrations.AddField(
            model_name="node",
            name="has_session",
            field=models.BooleanField(
                help_text="Whether a session shows that it lives. Null for release 1.", null=True
            ),
        ),
        migrations.AddField(
            model_name="node",
            name="died_at",
            field=models.DateTimeField(help_text="When it was found dead. It then counts as stopped.", null=True),
        ),
        migrations.AddField(
            model_name="ticket",
            name="renewed_at",
            field=models.DateTimeField(help_text="Before `claimed_at`, if release 1 has it.", null=True),
        ),
        migrations.AddField(
            model_name="ticket",
            name="node",
            field=models.UUIDField(help_text="The worker whose death cuts its lease short, if that may be.", null=True),
        ),
        migrations.AddField(
            model_name="node",
            name="host",
            field=models.TextField(help_text="Release 1 reports neither this nor its versions.", null=True),
        ),
        migrations.AddField(
            model_name="node",
            name="versions",
            field=models.JSONField(help_text="Of teei, Python, Django and Celery, by name.", null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="context",
            field=models.TextField(
                help_text="What the project's hooks made of its message, once they have run.", null=True
            ),
        ),
        migrations.AddField(
            model_name="ticket",
            name="message_id",
            field=models.UUIDField(help_text="Celery's task id, where it is not the run's own.", null=True),
        ),
        migrations.AddField(
            model_name="ticket",
            name="parked",
            field=models.BooleanField(
                db_default=False, help_text="It was blocked, and admission overlooks it until woken."
            ),
        ),
        migrations.AddField(
            model_name="ticket",
            name="send_error",
            field=models.TextField(db_default="", help_text="Why its message cannot be made. It is tried again."),
        ),
        migrations.AddField(
            model_name="ticket",
            name="urgent",
            field=models.BooleanField(db_default=False, help_text="It is sent at once, however long the backlog."),
        ),
        migrations.AlterField(
            model_name="run",
            name="skip",
            field=models.TextField(
                choices=[
                    ("missed", "No owner was scheduling, and a later slot ran instead"),
                    ("superseded", "No worker claimed it before the next slot"),
                    ("overlap", "An earlier run was still under way at the next slot"),
                    ("unanswered", "No worker of its deployment took it"),
                    ("late", "Not claimed within max_late"),
                    ("paused", "Paused"),
                    ("disabled", "The periodic task was disabled, retired or deleted"),
                    ("disarmed", "Its group is not armed"),
                    ("broken", "The periodic task's row was broken"),
                    ("retimed", "The timing changed, and its period already had a slot"),
                    ("backlog", "The timing changed with too many slots still to catch up"),
                    ("declined", "The task's own apply_async chose not to send it"),
                ],
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="runsummary",
            name="failed_as",
            field=models.TextField(help_text="The outcome of the latest of the failures.", null=True),
        ),
        migrations.AddField(
            model_name="runsummary", name="error", field=models.TextField(help_text="Its reason.", null=True)
        ),
        migrations.AddField(
            model_name="runsummary",
            name="cleared_slot",
            field=models.DateTimeField(help_text="No failure of an earlier slot counts.", null=True),
        ),
        migrations.AddField(
            model_name="runsummary",
            name="swept_slot",
            field=models.DateTimeField(help_text="The last slot, if its sweeps left nothing over.", null=True),
        ),
        migrations.AddField(
            model_name="runsummary",
            name="listed",
            field=models.IntegerField(
                db_default=0, help_text="Unless it equals failures, setbacks are stale.", null=True
            ),
        ),
        migrations.CreateModel(
            name="Setback",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run", "subject", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=models.DO_NOTHING,
                        related_name="+",
                        to="teei_jobs.run",
                    ),
                ),
                ("subject", models.TextField()),
                ("failed", models.BooleanField()),
                ("slot", models.DateTimeField()),
                (
                    "since",
                    models.DateTimeField(help_text="When its first attempt that failed, or was degraded, ended."),
                ),
                ("outcome", models.TextField()),
                ("reason", models.TextField()),
            ],
            options={
                "abstract": False,
                "base_manager_name": "objects",
                "default_permissions": (),
                "indexes": [models.Index(fields=["subject", "failed", "slot"], name="teei_setback_in_order")],
            },
        ),
        migrations.CreateModel(
            name="Submission",
            fields=[
                ("id", models.UUIDField(help_text="A digest of the request.", primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
                (
                    "destination",
                    models.TextField(db_default="", help_text="Where its answer led. Empty until it has finished."),
                ),
                ("said", models.TextField(db_default="")),
            ],
            options={"abstract": False, "base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Bulk",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("verb", models.TextField()),
                ("filters", models.JSONField(help_text="The search that found its runs, as text.")),
                ("description", models.TextField(help_text="The same in words.")),
                ("counted_at", models.DateTimeField()),
                ("total", models.IntegerField(default=0)),
                ("kinds", models.JSONField(default=list, help_text="[job, state, count], most first.")),
                ("confirmed_at", models.DateTimeField(null=True)),
                ("who", models.TextField(default="")),
                ("why", models.TextField(default="")),
                (
                    "succeeded",
                    models.BooleanField(default=False, help_text="The finding for uncertain runs that it settles."),
                ),
                ("done", models.IntegerField(default=0)),
                (
                    "left_alone",
                    models.IntegerField(default=0, help_text="Runs that changed after the count, or were refused."),
                ),
                ("refusal", models.TextField(default="", help_text="The latest reason for refusing one.")),
                ("held", models.IntegerField(default=0, help_text="Runs that it retried into a pause.")),
                (
                    "unsummarised",
                    models.JSONField(default=list, help_text="[cursor id, job] of each summary that is behind it."),
                ),
                ("ended_at", models.DateTimeField(null=True)),
            ],
            options={"abstract": False, "base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="BulkPart",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("runs", models.JSONField(help_text="Each run's version at the count, by its id.")),
                (
                    "bulk",
                    models.ForeignKey(
                        db_constraint=False, on_delete=models.DO_NOTHING, related_name="parts", to="teei_jobs.bulk"
                    ),
                ),
            ],
            options={"abstract": False, "base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="JobPause",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField(null=True)),
                ("who", models.TextField()),
                ("why", models.TextField()),
                ("job", models.TextField()),
                ("origin", models.TextField(db_default="", help_text="If set, it holds only the runs of that origin.")),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "indexes": [models.Index(fields=["job"], name="teei_pause_of_job")],
            },
        ),
        migrations.CreateModel(
            name="Child",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=models.DO_NOTHING,
                        primary_key=True,
                        related_name="as_child",
                        serialize=False,
                        to="teei_jobs.run",
                    ),
                ),
                ("number", models.IntegerField(help_text="In the order started, from 1.")),
                ("depth", models.IntegerField(help_text="How many runs are above it.")),
                (
                    "slot",
                    models.DateTimeField(
                        help_text="Its parent's. The run's own is when it was due, which health goes by."
                    ),
                ),
                (
                    "name",
                    models.TextField(help_text="If it has one, that identifies it. Else its job and its digest do."),
                ),
                ("digest", models.UUIDField(help_text="Of its tenant, and of its name or else its arguments.")),
                (
                    "waits_before",
                    models.IntegerField(help_text="How many waits for unnamed children its parent had passed."),
                ),
                ("fence", models.IntegerField(help_text="Of the parent's attempt that last started it.")),
                ("awaited", models.BooleanField(db_default=False, help_text="Its parent's latest wait found it live.")),
                (
                    "redo",
                    models.BooleanField(
                        db_default=False, help_text="An operator retried its parent, which will reopen it."
                    ),
                ),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=models.DO_NOTHING,
                        related_name="started",
                        to="teei_jobs.run",
                    ),
                ),
            ],
            options={"abstract": False, "base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="FlowStep",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run", "name", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("name", models.TextField()),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("step", "Step"),
                            ("call", "Call"),
                            ("sleep", "Sleep"),
                            ("spread", "The choice of a spread's spans"),
                        ]
                    ),
                ),
                ("fence", models.IntegerField(help_text="Of the attempt that stored it.")),
                ("result_json", models.TextField()),
                ("degraded", models.TextField(db_default="", help_text="Why it degraded its run, a reason to a line.")),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(help_text="A sleep's may be still to come.")),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=models.DO_NOTHING,
                        related_name="steps",
                        to="teei_jobs.run",
                    ),
                ),
            ],
            options={"abstract": False, "base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="RunProgress",
            fields=[
                (
                    "run",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=models.DO_NOTHING,
                        primary_key=True,
                        related_name="progress",
                        serialize=False,
                        to="teei_jobs.run",
                    ),
                ),
                ("at", models.DateTimeField()),
                ("done", models.FloatField(help_text="Null if it has never called run.progress.", null=True)),
                ("total", models.FloatField(null=True)),
                ("text", models.TextField()),
                (
                    "step",
                    models.TextField(
                        help_text="The step that it is in, or that failed. One that is soon done is never noted."
                    ),
                ),
                ("step_since", models.DateTimeField(null=True)),
            ],
            options={"abstract": False, "base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Stop",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run", "at_once", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "at_once",
                    models.BooleanField(help_text="A run above it was cancelled, so nothing in flight is waited for."),
                ),
                ("reason", models.TextField()),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=models.DO_NOTHING,
                        related_name="+",
                        to="teei_jobs.run",
                    ),
                ),
            ],
            options={"abstract": False, "base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.AddField(
            model_name="ticket",
            name="waiting",
            field=models.TextField(db_default="", help_text="Why it chose to wait: children, sleep, snooze or stop."),
        ),
        migrations.AddField(
            model_name="ticket",
            name="waits_for",
            field=models.UUIDField(help_text="The child whose end makes it look at the others.", null=True),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="outcome",
            field=models.TextField(
                choices=[
                    ("succeeded", "Succeeded"),
                    ("degraded", "Degraded"),
                    ("failed", "Failed"),
                    ("undispatched", "Not dispatched"),
                    ("timed_out", "Timed Out"),
                    ("lost", "Lost"),
                    ("cancelled", "Cancelled"),
                    ("continued", "Out of budget; continued later"),
                    ("interrupted", "Handed back"),
                    ("waiting", "Went on to wait"),
                    ("stopped", "Stopped"),
                ]
            ),
        ),
        migrations.AddIndex(
            model_name="ticket",
            index=models.Index(
                condition=models.Q(("waits_for__isnull", False)), fields=["waits_for"], name="teei_ticket_waiting"
            ),
        ),
        migrations.AddConstraint(
            model_name="child",
            constraint=models.UniqueConstraint(fields=("parent", "number"), name="teei_children_in_order"),
        ),
        migrations.AddField("run", "partition", models.TextField(db_default="")),
        migrations.AddField("run", "priority", models.SmallIntegerField(db_default=0)),
        migrations.AddField("ticket", "partition", models.TextField(db_default="")),
        migrations.AddField("ticket", "priority", models.SmallIntegerField(db_default=0)),
        migrations.AddField(
            "ticket",
            "debounce",
            models.UUIDField(help_text="A digest of its job, its context and its debounce key.", null=True),
        ),
        migrations.AddField(
            "ticket", "kin", models.UUIDField(help_text="Runs that have the same may share a message.", null=True)
        ),
        migrations.AddField(
            "ticket", "grouped", models.BooleanField(db_default=False, help_text="It was claimed with others.")
        ),
        migrations.CreateModel(
            name="Start",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "lane", "partition", "at", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("lane", models.TextField()),
                ("partition", models.TextField(help_text="Empty for the rate of the whole lane.")),
                ("at", models.DateTimeField()),
                (
                    "number",
                    models.BigIntegerField(
                        help_text="One more than the last, so two rows tell how many lie between them."
                    ),
                ),
                ("until", models.DateTimeField()),
            ],
            options={"abstract": False, "base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.CreateModel(
            name="Turn",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("lane", models.TextField()),
                ("partition", models.TextField()),
                ("stream", models.TextField()),
                ("at", models.DateTimeField()),
                ("rate", models.TextField(help_text="The partition's rate, if that has put it off.", null=True)),
            ],
            options={"abstract": False, "base_manager_name": "objects", "default_permissions": ()},
        ),
        migrations.AddIndex("turn", models.Index(fields=["stream", "at", "id"], name="teei_turn_in_line")),
        migrations.AddIndex("turn", models.Index(fields=["lane", "partition"], name="teei_turn_of_partition")),
        migrations.AddIndex(
            "turn",
            models.Index(fields=["lane", "rate"], condition=models.Q(rate__isnull=False), name="teei_turn_put_off"),
        ),
        migrations.RunPython(create, drop),
        migrations.RunPython(migrations.RunPython.noop, lock),
    ]
