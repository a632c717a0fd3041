from teei.jobs.models.actions import Action, BasePause, JobPause, Pause, Submission
from teei.jobs.models.bulks import Bulk, BulkPart
from teei.jobs.models.cursors import Cursor, PinnedTable
from teei.jobs.models.flows import Child, FlowStep, RunProgress, Stop
from teei.jobs.models.keys import Alias, Key
from teei.jobs.models.lanes import Start, Turn
from teei.jobs.models.nodes import Lease, Node
from teei.jobs.models.runs import Attempt, AttemptOutcome, Origin, Run, RunOutcome, Skip
from teei.jobs.models.summaries import RunSummary, Setback
from teei.jobs.models.sweeps import BadRow, RowClaim, Step, Sweep
from teei.jobs.models.tickets import Ticket

__all__ = [
    "Action",
    "Alias",
    "Attempt",
    "AttemptOutcome",
    "BadRow",
    "BasePause",
    "Bulk",
    "BulkPart",
    "Child",
    "Cursor",
    "FlowStep",
    "JobPause",
    "Key",
    "Lease",
    "Node",
    "Origin",
    "Pause",
    "PinnedTable",
    "RowClaim",
    "Run",
    "RunOutcome",
    "RunProgress",
    "RunSummary",
    "Setback",
    "Skip",
    "Start",
    "Step",
    "Stop",
    "Submission",
    "Sweep",
    "Ticket",
    "Turn",
]
