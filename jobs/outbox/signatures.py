"""Plain Celery tasks, published only once the transaction that asked for them has committed."""

from typing import Any

import celery
from celery.canvas import Signature
from kombu.exceptions import OperationalError
from kombu.utils import json

from teei.jobs.api.decorator import job
from teei.jobs.api.handle import Handle
from teei.jobs.api.run import Run
from teei.jobs.errors import NotDispatched
from teei.jobs.outbox.policy import FOR_A_DAY, require_key


def send_task(signature: Signature, *, key: Any) -> Handle:
    """Publish a signature, chain, group or chord after the transaction commits. Its task ids are fixed now."""
    if not isinstance(signature, Signature):
        raise TypeError(f"send_task takes a signature, such as my_task.s(42), not a {type(signature).__name__}.")
    try:
        # Celery's own JSON, which knows dates, UUIDs and decimals. The copy leaves the caller's signature untouched.
        copy = json.loads(json.dumps(signature))
    except TypeError as error:
        raise TypeError(f"{signature.task} cannot be stored: {error}. Pass an id in place of the object.") from None
    return task.using(key=require_key(key)).enqueue(signature=json.dumps(with_ids(copy)))


@job(name="jobs.outbox.task", time_limit=60, max_bytes=16 * 1024 * 1024, **FOR_A_DAY)
def task(run: Run, signature: str) -> dict[str, Any]:
    try:
        result = celery.signature(json.loads(signature), app=task.app).apply_async()
    except OperationalError as error:
        raise NotDispatched(f"The broker did not take the task: {error}") from None
    return {"task_id": getattr(result, "id", None)}


def with_ids(node: dict[str, Any], task_id: str | None = None) -> dict[str, Any]:
    """Give each task of a canvas its id. Signature.freeze would also address the results to this process."""
    name, parts, options = node["task"], node["kwargs"], node["options"]
    if hasattr(task.app.tasks.get(name), "enqueue"):
        raise TypeError(f"{name} is a job, and needs no outbox. Call its .using(key=...).enqueue(...).")
    task_id = options.get("task_id") or task_id
    # To Celery, the id of a chain or a chord is that of its last task.
    if name == "celery.chain":
        steps = parts["tasks"]
        parts["tasks"] = [with_ids(step, task_id if step is steps[-1] else None) for step in steps]
    elif name == "celery.chord":
        header = parts["header"]
        parts["header"] = with_ids(header) if isinstance(header, dict) else [with_ids(part) for part in header]
        parts["body"] = with_ids(parts["body"], task_id)
    elif name == "celery.chunks":
        group = celery.chunks.from_dict(node, app=task.app).group().set(**options)
        return with_ids(json.loads(json.dumps(group)), task_id)
    else:
        options["task_id"] = task_id or celery.uuid()
    if name == "celery.group":
        parts["tasks"] = [with_ids(part) for part in parts["tasks"]]
    elif name in ("celery.map", "celery.starmap"):
        options.setdefault("route_name", parts["task"]["task"])  # Their class routes them so, and JSON loses it.
    return node
