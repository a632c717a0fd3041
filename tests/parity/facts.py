"""What the project saw, as `{(scenario, fact, message): value}`, less what differs between any two plays."""

import re
from collections import Counter, defaultdict

from django_celery_beat.models import PeriodicTask

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
BLURRED = {
    re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(\+00:00|Z)?"): "<time>",
    re.compile(r"gen\d+@\S+"): "<process>",
    re.compile(r"w\d+@test"): "<worker>",
    re.compile(r"0x[0-9a-f]+"): "<address>",
    re.compile(r'"pid": \d+'): '"pid": <number>',
    re.compile(r"Job: \d+"): "Job: <number>",
}
#: Only whether they are there is compared.
VARYING = {"timestamp", "clock", "pid", "runtime", "expiration", "teei_sent", "traceback"}
#: It polls, and so is sent any number of times.
UNLOCK = "celery.chord_unlock"


def of(stage):
    found = {}
    for scenario in stage.set_up.scenarios:
        if scenario.facts:
            found |= {(scenario.name, fact, ""): value for fact, value in scenario.facts(stage, scenario.name).items()}
        else:
            found |= Account(stage, scenario.name).facts
    # Nothing should be seen that belongs to no scenario.
    ids = {line["id"] for line in stage.lines if line["scenario"]}
    strays = [line["what"] for line in stage.saw(None) if line["what"] != "router"]
    strays += [event["type"] for event in stage.events if event.get("uuid") not in ids]
    found[stage.set_up.whole, "strays", ""] = sorted(strays)
    added = PeriodicTask.objects.exclude(name__in=stage.rows_before)
    found |= {(stage.set_up.whole, f"added.{row.name}", ""): (row.task, row.enabled) for row in added}
    return found


class Account:
    """The facts of one scenario."""

    def __init__(self, stage, name):
        self.facts, self._name = {}, name
        lines = stage.saw(name)
        self._labels = _labels(lines)
        unlocks = {task_id for task_id, label in self._labels.items() if label.startswith(UNLOCK)}
        lines = [line for line in lines if line["id"] not in unlocks and line["details"].get("name") != UNLOCK]
        self._note_lines(lines)
        for task_id in self._labels.keys() - unlocks:
            self._note("result", self._labels[task_id], stage.result(task_id))
            events = [event for event in stage.events if event["uuid"] == task_id]
            if stage.set_up.pool == "threads":  # There Celery itself loses some of a worker's events, on either side.
                events = [event for event in events if event["type"] == "task-sent"]
            self._note_events(self._labels[task_id], events)
        self._note_row(stage)

    def _note_lines(self, lines):
        """Order is compared among the lines of one message on one side: the rest run in parallel."""
        order = defaultdict(list)
        for line in lines:
            if line["side"] == "sender":  # A router or a base class is not told the id.
                task = line["details"].get("name") or line["details"].get("task") or "it"
                message = f"{task} from a task" if line["inside"] else "from beat"
            else:
                message = self._labels[line["id"]]
            message += f", try {line['retries']}"
            steps = order[line["side"], message]
            steps.append(line["what"])
            details = dict(line["details"])
            message += f", {line['what']} {steps.count(line['what'])}"
            self._note("header", message, details.pop("header", {}))
            self._note(line["what"], message, details or "heard")
        for (side, message), steps in order.items():
            self._note(f"order.{side}", message, " ".join(steps))

    def _note_events(self, label, events):
        self._note("events", label, " ".join(sorted(event["type"] for event in events)))
        seen = Counter()
        # "task-sent" follows the publish, so a quick retry may be announced before the first try.
        for event in sorted(events, key=lambda event: (event.get("retries", 0), event["timestamp"])):
            seen[event["type"]] += 1
            self._note(event["type"], f"{label}, {seen[event['type']]}", event)

    def _note_row(self, stage):
        before, after = stage.rows_before[self._name], PeriodicTask.objects.values().get(name=self._name)
        for column, value in after.items():
            if value == before[column]:
                value = "as it was"
            elif column == "last_run_at" and value == stage.slot:
                value = "the slot"
            self._note(f"row.{column}", "", str(value))

    def _note(self, fact, message, value):
        if isinstance(value, dict):
            for key, inner in value.items():
                self._note(f"{fact}.{key}", message, "<some>" if key in VARYING and inner else inner)
        else:
            text = UUID.sub(lambda found: self._labels.get(found[0], "<id>"), repr(value))
            for pattern, blur in BLURRED.items():
                text = pattern.sub(blur, text)
            if self._name == "chord" and fact.endswith("parent_id"):  # Whichever part ends last starts the body.
                text = text.replace("second#", "first#")
            self.facts[self._name, fact, message] = text


def _labels(lines):
    labels, seen = {}, Counter()
    for line in lines:
        if line["id"] and line["id"] not in labels:
            task = line["details"].get("task", "unsent")
            seen[task] += 1
            labels[line["id"]] = f"{task}#{seen[task]}"
    return labels


def differences(stock, ours):
    return {
        key: (stock.get(key, "<absent>"), ours.get(key, "<absent>"))
        for key in sorted({*stock, *ours})
        if stock.get(key, "<absent>") != ours.get(key, "<absent>")
    }
