"""Whether a run's cost stays flat over a million, as CPU time, and whether pruning keeps up with them."""

import time
from functools import partial
from itertools import pairwise

from django.test import override_settings

from benchmarks import growth, jobs, work
from benchmarks.rig import Race, cpu_seconds
from teei.jobs import retention

RUNS, PARTS = 1_000_000, 5


def flat(rig, task):
    """The worker, beat and all of PostgreSQL, autovacuum included, for each fifth of the backlog."""
    count = rig.size(RUNS)
    jobs.fill(count, task)
    members, readings = (rig.beat(), rig.worker(), rig.postgres), []
    first = rig.value("SELECT nextval('club_note_id_seq')")

    def done():
        return rig.value("SELECT coalesce(max(id) - %s, 0) FROM club_note", first)

    for part in range(PARTS + 1):
        now_done = rig.wait(lambda part=part: (n := done()) >= max(count * part / PARTS, 1) and n, every=0.25)
        readings.append((now_done, [cpu_seconds(member) for member in members]))
    jobs.rate(rig, count)
    figures = {}
    for part, ((before, then), (after, now)) in enumerate(pairwise(readings), 1):
        beat, worker, postgres = (1e6 * (b - a) / (after - before) for a, b in zip(then, now, strict=True))
        figures |= {f"µs in Python, fifth {part}": beat + worker, f"µs in PostgreSQL, fifth {part}": postgres}
    return figures


@override_settings(JOBS_HISTORY_DAYS=1)
def pruning(rig):
    growth.add_history(rig, RUNS)
    began, cpu = time.perf_counter(), cpu_seconds(rig.postgres)
    retention.prune()
    seconds = time.perf_counter() - began
    assert rig.value("SELECT count(*) FROM teei_jobs_run") == 1  # Its own.
    return {
        "runs/s": rig.size(RUNS) / seconds,
        "µs in PostgreSQL": 1e6 * (cpu_seconds(rig.postgres) - cpu) / rig.size(RUNS),
    }


def races(rig):
    title = f"{rig.size(RUNS):,} runs"
    yield Race(f"Pruning {title}", {"pruning": pruning}, most_rounds=1)
    ways = {"batch=100": work.batched_in_sql, "drain=50": work.drained, "as they come": work.small}
    yield Race(title, {name: partial(flat, task=task) for name, task in ways.items()}, most_rounds=1)
