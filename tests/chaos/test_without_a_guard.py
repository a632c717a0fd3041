"""The suite can fail: its first fault is aimed where each guard is needed."""

from tests.chaos.running import chaos


def test_the_suite_fails_for_want_of_the_fence_and_for_want_of_the_keys_constraint():
    code, output = chaos("--faults", "1", "--without", "fence", "key")
    assert code == 1, output
    assert "'bait, attempt 1' committed when attempt 1 did not hold its run" in output
    assert "'bait' took effect 2 times" in output
