import time


def until(condition, timeout=60, what=None):
    """Wait for a true value and return it. The timeout is generous: it ends a failing test, and measures nothing."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still waiting after {timeout} s for {what or condition}"
        time.sleep(0.05)
    return value
