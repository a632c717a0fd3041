"""For `health` to watch attempts. Receivers must return at once; their errors are logged and ignored."""

from django.dispatch import Signal

#: Sent in the attempt's own process and Sentry scope, before its work. Arguments: `claim`, `policy`.
attempt_started = Signal()

#: Sent once an attempt's end is stored, by whichever process stored it. Arguments: `claim`, and `outcome`, which is
#: the run's, or None if the run goes on.
attempt_ended = Signal()
