"""The guards of drain and batch."""

from tests.support.unguarded import REMOVALS, edited, edited_function, replaced


def in_claim(old, new):
    return lambda: edited_function("teei_jobs_claim_more_v1", old, new)


def in_finish(old, new):
    return lambda: edited_function("teei_jobs_finish_many_v1", old, new)


REMOVALS["a follower's obstacles"] = in_claim("s.obstacle IS NULL", "true")
REMOVALS["a batch's rate"] = in_claim("terms - 'seats' <> '{}'", "false")
REMOVALS["a batch's order"] = in_claim("terms ->> 'seats_each' = '1'", "false")
REMOVALS["each member's fence"] = in_finish(" AND fence = fences[array_position(ids, run_id)]", "")
REMOVALS["a batch's seat"] = edited("worker.groups.batch.GIVE_WAY", "%(has_seat)s", "true")
REMOVALS["telling contexts apart"] = replaced("ledger.kin.untraced", lambda _: "")
REMOVALS["relieving a drain"] = replaced("worker.groups.drain.Drain._relieve", lambda _: True)
REMOVALS["sparing a group"] = in_claim("node = the_node, grouped = true", "node = the_node")
REMOVALS["counting queued messages"] = replaced("ledger.groups.messages_for_each_process", lambda *_: 0)
