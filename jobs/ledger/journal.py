"""The operators' log."""

from teei.jobs import db
from teei.jobs.models import Action
from teei.jobs.text import storable


def log(verb: str, target: str, who: str, why: str, **about: object) -> None:
    Action.objects.create(
        at=db.now(), verb=verb, target=target, who=storable(who, 200), why=storable(why, 1000), **about
    )
