"""Which fault strikes what, when, and for how long. A pure function of the seed."""

import random
from dataclasses import dataclass

WORKERS = ("worker 1", "worker 2", "worker 3")
BEATS = ("beat 1", "beat 2")
BOTH_SERVERS = ("PostgreSQL", "the broker")

A_WORKER = [(worker,) for worker in WORKERS]
A_BEAT = [(beat,) for beat in BEATS]
A_PROCESS = A_WORKER + A_BEAT

#: A method of `Stage`: (weight, what it may strike, the least and most seconds that it lasts).
#: Freezes, silences and refusals fall on both sides of the 10 s lease.
KINDS = {
    "kill_worker": (12, A_WORKER, 0, 2),
    "kill_child": (12, A_WORKER, 0, 0),
    "kill_parent": (5, A_WORKER, 0, 2),
    "freeze_worker": (9, A_WORKER, 4, 16),
    "freeze_child": (7, A_WORKER, 4, 16),
    "freeze_parent": (4, A_WORKER, 2, 14),
    "stop_worker_warm": (3, A_WORKER, 0, 1),
    "stop_worker_cold": (3, A_WORKER, 0, 1),
    "stop_worker_group": (3, A_WORKER, 0, 1),
    "kill_beat": (7, A_BEAT, 0, 3),
    "freeze_beat": (6, A_BEAT, 2, 16),
    "stop_beat": (5, A_BEAT, 0, 2),
    "kill_broker": (3, [("the broker",)], 0, 4),
    "freeze_broker": (2, [("the broker",)], 1, 12),
    "restart_postgres": (1.5, [("PostgreSQL",)], 0, 5),
    "crash_postgres": (1.5, [("PostgreSQL",)], 0, 5),
    "freeze_postgres": (1.5, [("PostgreSQL",)], 1, 13),
    "crash_both": (1.5, [BOTH_SERVERS], 0, 5),
    "make_read_only": (1.5, [("PostgreSQL",)], 2, 14),
    "use_up_connections": (1.5, [("PostgreSQL",)], 2, 14),
    "promote_standby": (0.8, [("PostgreSQL",)], 1, 8),
    "hold_snapshot": (0.7, [("a backup",)], 20, 90),
    "end_sessions": (4, A_PROCESS, 0, 3),
    "strand_database_link": (2, A_PROCESS, 0, 0),
    "silence_database_link": (2, A_PROCESS, 2, 16),
    "strand_broker_link": (1.5, A_PROCESS, 0, 0),
    "silence_broker_link": (1.5, A_PROCESS, 2, 16),
}
#: Left to a target after a fault, so that it has work in hand when the next one strikes.
RESPITE = 4
#: Seconds more, in which a new standby is built.
AFTERMATH = {"promote_standby": 6}

#: The steps of a rolling deploy, which take their turns among the other faults. Only the workers ever go back to
#: release 1, since its owner would send the whole backlog to the broker.
UPGRADE = [("upgrade_worker", worker) for worker in A_WORKER]
ROLL_BACK = [("roll_back_worker", worker) for worker in A_WORKER]
DEPLOY_EVERY = 200


@dataclass(frozen=True)
class Fault:
    kind: str
    targets: tuple[str, ...]
    #: Seconds after the start of the fault before it.
    after: float
    lasts: float

    def __str__(self):
        return f"{self.kind.replace('_', ' ')}: {' and '.join(self.targets)}, {self.lasts:.1f} s"


def series(count, seed, kinds=tuple(KINDS), deploys=False):
    """With `deploys`, every process is on release 1 at the start."""
    chance = random.Random(seed)
    faults, clock, after, busy_until = [], 0.0, 0.0, {}
    steps = [*UPGRADE, ("upgrade_beats", BEATS)] if deploys else []

    def is_free(targets):
        return all(busy_until.get(each, 0) <= clock for each in targets)

    def draw():
        if steps and is_free(steps[0][1]) and chance.random() < 0.7:
            return Fault(*steps.pop(0), after, 0)
        # Drawn from all kinds, or the servers would take every fault that finds the workers busy.
        for kind in chance.choices(kinds, [KINDS[kind][0] for kind in kinds], k=4):
            _, choices, least, most = KINDS[kind]
            if free := list(filter(is_free, choices)):
                return Fault(kind, chance.choice(free), after, chance.uniform(least, most))
        return None

    while len(faults) < count:
        step = chance.uniform(1.4, 3.4)
        clock, after = clock + step, after + step
        if fault := draw():
            busy_until |= dict.fromkeys(fault.targets, clock + fault.lasts + RESPITE + AFTERMATH.get(fault.kind, 0))
            faults.append(fault)
            after = 0.0
            if deploys and len(faults) % DEPLOY_EVERY == 0:
                steps += [*ROLL_BACK, *UPGRADE]
    return faults
