from jobs.models.actions import Action, Pause
from jobs.models.cursors import Cursor, PinnedTable
from jobs.models.keys import Alias, Key
from jobs.models.markers import Marker
from jobs.models.nodes import Lease, Node
from jobs.models.runs import Attempt, Ended, Origin, Outcome, Run, Skip
from jobs.models.sweeps import BadRow, RowClaim, Step, Sweep
from jobs.models.tickets import Ticket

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
