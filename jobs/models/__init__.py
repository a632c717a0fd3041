from teei.jobs.models.actions import Action, Pause
from teei.jobs.models.cursors import Cursor, PinnedTable
from teei.jobs.models.keys import Alias, Key
from teei.jobs.models.markers import Marker
from teei.jobs.models.nodes import Lease, Node
from teei.jobs.models.runs import Attempt, Ended, Origin, Outcome, Run, Skip
from teei.jobs.models.sweeps import BadRow, RowClaim, Step, Sweep
from teei.jobs.models.tickets import Ticket

__all__ = [
    "Action",
    "Alias",
    "Attempt",
    "BadRow",
    "Cursor",
    "Ended",
    "Key",
    "Lease",
    "Marker",
    "Node",
    "Origin",
    "Outcome",
    "Pause",
    "PinnedTable",
    "RowClaim",
    "Run",
    "Skip",
    "Step",
    "Sweep",
    "Ticket",
]
