"""Which fault strikes what, when, and for how long. A pure function of the seed."""

import random
from dataclasses import dataclass

WORKERS = ("worker 1", "worker 2", "worker 3")
BEATS = ("beat 1", "beat 2")
BOTH_SERVERS = ("PostgreSQL", "the broker")

A_WORKER = [(worker,) for worker in WORKERS]
A_BEAT = [(beat,) for beat in BEATS]

#: A method of `Stage`: (weight, what it may strike, the least and most seconds that it lasts).
#: Freezes fall on both sides of the 10 s lease.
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
}
#: Left to a target after a fault, so that it has work in hand when the next one strikes.
RESPITE = 4


@dataclass(frozen=True)
class Fault:
    kind: str
    targets: tuple[str, ...]
    #: Seconds after the start of the fault before it.
    after: float
    lasts: float


def series(count, seed):
    chance = random.Random(seed)
    faults, clock, after, busy_until = [], 0.0, 0.0, {}
    while len(faults) < count:
        step = chance.uniform(1.5, 3.5)
        clock, after = clock + step, after + step
        free = {
            kind: [targets for targets in choices if all(busy_until.get(each, 0) <= clock for each in targets)]
            for kind, (_, choices, _, _) in KINDS.items()
        }
        # Drawn from all kinds, or the servers would take every fault that finds the workers busy.
        for kind in chance.choices(list(KINDS), [weight for weight, *_ in KINDS.values()], k=3):
            if free[kind]:
                fault = Fault(kind, chance.choice(free[kind]), after, chance.uniform(*KINDS[kind][2:]))
                busy_until |= dict.fromkeys(fault.targets, clock + fault.lasts + RESPITE)
                faults.append(fault)
                after = 0.0
                break
    return faults
