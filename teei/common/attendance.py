from teei.common.meetings import Meeting, Meetings
from teei.jobs import Run


def settle(run: Run, meetings: Meetings) -> None:
    """Settles the meetings that are over, and notes who has been sent a link for those that are to come."""
    run.sweep(meetings.to_settle(run.slot), Meeting.settle, on_error="continue")
    run.sweep(meetings.with_link_on_its_way(run.slot), Meeting.note_links_sent, name="links", on_error="continue")
