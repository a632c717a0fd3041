from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import datetime, timedelta

from django.conf import settings
from django.utils import timezone

from teei.jobs import Run, Snooze, job
from teei.probes.models import Round, Server, Snapshot
from teei.probes.probing import probe

MOST_SERVERS = 30
LOOK_AGAIN = timedelta(seconds=5)


# A claim lasts no longer than its attempt, so `time_limit` is also the longest that a server can be held.
@job(time_limit=45, budget=30, lease=8)
def probe_round(run: Run) -> dict[str, int]:
    """Probe the servers that have been due the longest."""
    if round := Round.objects.filter(pk=run.id).first():
        return resume(run, round)
    now = timezone.now()
    servers = run.claim(Server.objects.due(now), limit=MOST_SERVERS)
    if not servers:
        return {}
    with run.atomic():
        round = begin(run, servers, now)
    return probe_all(run, round, servers)


@job(time_limit=45, budget=30, lease=8)
def finish_round(run: Run, round_id: str) -> dict[str, int]:
    """Nothing retries a cancelled run, so each round leaves this behind to probe whatever it lets go of."""
    if not (round := Round.objects.filter(pk=round_id).first()):
        return {}  # Pruned.
    seen = resume(run, round)
    if round.unprobed().exists():
        raise Snooze(LOOK_AGAIN)
    return seen


@job(group="maintenance", time_limit=300)
def prune_snapshots(run: Run) -> str | None:
    """Whole rounds go, so that the counts of those that stay are true."""
    if not (days := settings.PROBES_HISTORY_DAYS):
        return "Nothing was pruned: PROBES_HISTORY_DAYS is not set."
    cutoff = run.slot - timedelta(days=min(days, 365_000))
    old = Round.objects.filter(started_at__lt=cutoff).exclude(snapshots__probed_at__gte=cutoff)
    run.sweep(old, delete_rounds, batch=100)
    return None


def delete_rounds(rounds: list[Round]) -> None:
    Snapshot.objects.filter(round__in=rounds).delete()
    Round.objects.filter(pk__in=[round.pk for round in rounds]).delete()


def begin(run: Run, servers: list[Server], now: datetime) -> Round:
    round = Round.objects.create(pk=run.id, started_at=now)
    round.servers.set(servers)
    finish_round.using(run_after=LOOK_AGAIN).enqueue(str(round.pk))  # No child, as it must outlive a cancel.
    return round


def resume(run: Run, round: Round) -> dict[str, int]:
    servers = run.claim(round.unprobed(), limit=MOST_SERVERS)
    if not servers:
        return {}
    with run.atomic():
        Round.objects.filter(pk=round.pk).update(cut_short=True)
    return probe_all(run, round, servers)


def probe_all(run: Run, round: Round, servers: list[Server]) -> dict[str, int]:
    """Probe all at once, and commit each snapshot as it comes in, so that a crash loses only what is in flight."""
    seen: Counter[str] = Counter()
    pool = ThreadPoolExecutor(len(servers))
    probes = [pool.submit(probe, server, round, run.remaining) for server in servers]
    pool.shutdown(wait=False)  # Each ends by its own timeout; an attempt that is cut off need not wait for them.
    for finished in as_completed(probes):
        snapshot = finished.result()
        with run.atomic():
            snapshot.record()
        seen[snapshot.state] += 1
        run.progress(seen.total(), len(servers), "servers")
    if refused := seen[Snapshot.State.REFUSED]:
        run.degrade(f"{refused} of {len(servers)} servers were not probed: see their snapshots, and mend their URLs.")
    return dict(seen)
