"""A job's signature, which may be sent alone or in a group, and nowhere else."""

from typing import Any, NoReturn

from celery.canvas import Signature


@Signature.register_type("teei.job")
class JobSignature(Signature):
    """Celery freezes every step of a canvas before it sends the first, which makes this the place to refuse."""

    TYPE = "teei.job"

    @classmethod
    def from_dict(cls, d: dict[str, Any], app: Any = None) -> "JobSignature":
        return cls(d, app=app)

    def freeze(self, _id: Any = None, group_id: Any = None, chord: Any = None, **options: Any) -> Any:
        if chord or self.options.get("chord") or not (group_id or self.options.get("group_id")):
            refuse_canvas(self.task)
        return super().freeze(_id, group_id=group_id, **options)


def refuse_canvas(name: str) -> NoReturn:
    raise TypeError(
        f"{name} is a job, and cannot be part of a chain or chord or have callbacks: they live in messages, which "
        "may be lost or repeated. Enqueue the next step from the job, inside run.once()."
    )
