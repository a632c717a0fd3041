from typing import NamedTuple

from teei.health.causes import Cause, Severity, State


class Obstacle(NamedTuple):
    """Why runs cannot start. One with a key is shared: it is one incident, however many jobs it holds up."""

    cause: Cause
    #: A sentence without its capital and its full stop.
    clause: str
    key: str = ""
    name: str = ""
    #: How to say it of all those jobs, if `clause` speaks of one.
    summary: str = ""


class Finding(NamedTuple):
    """One thing to say about a subject. The worst becomes its verdict."""

    state: State
    severity: Severity
    cause: Cause
    clause: str
    obstacle: Obstacle | None = None
    #: Worth showing, but no reason to alert yet.
    quiet: bool = False
    #: What went wrong, in the run's or the row's own words. Subjects of one job that have the same share a cause.
    error: str = ""
