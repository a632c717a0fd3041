"""What flows should do, in plain Python. A plan is a list of acts, and a turn goes through it from the top."""

from dataclasses import dataclass, field

STEP, SLEEP, GATE = ["step"], ["sleep"], ["gate"]
WELL = ("succeeded", "degraded")


def fan(*plans, on_error="raise"):
    return ["fan", list(plans), on_error]


@dataclass(eq=False)
class Run:
    plan: list
    path: str
    outcome: str | None = None
    #: None while it is due; else running, children, sleep or stop.
    held_by: str | None = None
    is_stopped: bool = False
    redo: bool = False
    done: set = field(default_factory=set)
    asleep: set = field(default_factory=set)
    children: dict = field(default_factory=dict)
    awaited: list = field(default_factory=list)

    def family(self):
        yield self
        for child in self.children.values():
            yield from child.family()

    def live(self):
        return [run for run in self.family() if not run.outcome]


class Flows:
    def __init__(self):
        self.tops, self.effects, self.gate_is_open = [], [], False

    @property
    def runs(self):
        return [run for top in self.tops for run in top.family()]

    def enqueue(self, plan):
        self.tops.append(Run(plan, str(len(self.tops))))
        return self.tops[-1]

    def turn(self, run, crash_at=None):
        run.outcome, run.held_by = self._go_through(run, crash_at)
        self._settle()

    def _go_through(self, run, crash_at):
        outcome = "succeeded"
        for place, (act, *terms) in enumerate(run.plan):
            if act == "step" and place not in run.done:
                if place == crash_at:
                    return None, None
                run.done.add(place)
                self.effects.append(f"{run.path} step {place}")
            elif act == "sleep" and place not in run.done:
                run.asleep.add(place)
                return None, "sleep"
            elif act == "gate" and not self.gate_is_open:
                return "failed", None
            elif act == "fan":
                children = [self._start(run, f"{run.path}/{place}.{n}", plan) for n, plan in enumerate(terms[0])]
                if place == crash_at:
                    return None, None
                run.awaited = [child for child in children if not child.outcome]
                if run.awaited:
                    return None, "children"
                if terms[1] == "raise" and any(child.outcome not in WELL for child in children):
                    return "failed", None
                if any(child.outcome != "succeeded" for child in children):
                    outcome = "degraded"
        return outcome, None

    def _start(self, run, path, plan):
        child = run.children.setdefault(path, Run(plan, path))
        if child.redo and child.outcome:
            self._reopen(child)
        return child

    def _reopen(self, run):
        self._mark_for_redo(run)
        run.outcome, run.held_by, run.redo = None, None, False

    def _mark_for_redo(self, run):
        for child in run.children.values():
            child.redo |= child.outcome in ("failed", "cancelled") or child.is_stopped
            child.redo |= child.outcome == run.outcome == "degraded"

    def lose(self, run):
        run.held_by = None
        self._settle()

    def let_sleeps_pass(self):
        for run in self.runs:
            run.done |= run.asleep
            if run.held_by == "sleep":
                run.held_by = None

    def stop(self, run):
        if run.outcome:
            return False
        for each in run.live():
            each.is_stopped = True
        self._settle()
        return True

    def cancel(self, run):
        if run.outcome:
            return False
        for each in run.live():
            each.outcome, each.held_by, each.is_stopped = "cancelled", None, False
        self._settle()
        return True

    def retry(self, run):
        if run.outcome == "succeeded" or run.is_stopped or run.held_by == "running":
            return False
        if run.outcome:
            self._reopen(run)
        else:
            self._mark_for_redo(run)
            run.held_by = None
        return True

    def _settle(self):
        for run in reversed(self.runs):  # Children before their parents.
            if run.is_stopped and run.held_by != "running" and all(c.outcome for c in run.children.values()):
                run.outcome, run.held_by, run.is_stopped = "cancelled", None, False
            if run.held_by == "children" and all(child.outcome for child in run.awaited):
                run.held_by = None
