"""Only new slots need an owner. While none can send, each worker repairs and sends all that is for its queues."""

import time
from collections.abc import Collection

from teei.jobs import db
from teei.jobs.compat.rabbitmq import BLOCKED
from teei.jobs.delivery.admission import Parked
from teei.jobs.delivery.broker import REST
from teei.jobs.delivery.losses import Losses, try_unsendable_again

#: By now an owner has tried again, and has reported how that went.
CUT_OFF_AFTER = REST + 2

# A broker that blocks the owner would block each worker too, and leave a message of each in doubt.
OWNER = """
SELECT statement_timestamp() AS now, count(*) > 0 AS is_there,
    bool_or(broker_error <> '' AND strpos(broker_error, %(blocked)s) = 0) AS is_cut_off
FROM teei_jobs_lease LEFT JOIN teei_jobs_node ON teei_jobs_node.id = node WHERE expires_at > statement_timestamp()
"""


class StandIn:
    def __init__(self) -> None:
        self._losses: Losses | None = None
        self._parked = Parked()
        self.trust_the_owner()

    @property
    def is_needed(self) -> bool:
        return self._losses is not None

    def trust_the_owner(self) -> None:
        """Call while this worker could do no better."""
        self._trusted_at = time.monotonic()

    def look(self, queues: Collection[str], stuck: Collection[str] = ()) -> None:
        (owner,) = db.call(OWNER, blocked=BLOCKED)
        if not owner["is_cut_off"]:
            self.trust_the_owner()
        if owner["is_there"] and not (owner["is_cut_off"] and time.monotonic() - self._trusted_at > CUT_OFF_AFTER):
            self._losses = None
            return
        self._losses = self._losses or Losses()
        self._parked.wake()
        try_unsendable_again(owner["now"], stuck)
        # Only the first to read the mark learns that it was lost, and an owner repairs every queue.
        self._losses.look(owner["now"], queues, reads_mark=not owner["is_there"])
