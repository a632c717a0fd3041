from teei.tutoring.models.bookings import Booking, Opening
from teei.tutoring.models.lifecycle import LifecycleEmail
from teei.tutoring.models.notices import Notice, PushMessage
from teei.tutoring.models.people import Learner, Tutor
from teei.tutoring.models.recordings import Recording
from teei.tutoring.models.recurring import RecurringBooking

__all__ = [
    "Booking",
    "Learner",
    "LifecycleEmail",
    "Notice",
    "Opening",
    "PushMessage",
    "Recording",
    "RecurringBooking",
    "Tutor",
]
