"""The suite can fail: its first fault is aimed where each guard is needed."""

from tests.chaos.running import chaos


def test_without_the_fence_a_thawed_worker_commits():
    code, output = chaos("--faults", "1", "--without", "fence")
    assert code == 1, output
    assert "'bait, attempt 1' committed when attempt 1 did not hold its run" in output


def test_without_the_keys_constraint_a_retry_repeats_an_effect():
    code, output = chaos("--faults", "1", "--without", "key")
    assert code == 1, output
    assert "'bait' took effect 2 times" in output
