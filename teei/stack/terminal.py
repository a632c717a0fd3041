import shlex
import signal
from contextlib import suppress
from pathlib import Path


def say(text: str = "") -> None:
    with suppress(OSError):  # A terminal that was closed must not cut the shutdown short.
        print(text, flush=True)


def typed(path: Path) -> str:
    """The path as a person would type it here."""
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


def interrupt_on_any_stop_signal() -> None:
    """`kill` and a closed terminal unwind as Ctrl-C does, so that they too leave no process behind."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
