from tests.chaos.running import chaos


def test_a_short_series_of_faults_breaks_no_promise():
    code, output = chaos("--faults", "10", "--seed", "90475")
    assert code == 0, output
    assert "Seed 90475: 10 faults" in output
    assert "worker frozen, to the takeover" in output
    assert "worker frozen, to the next attempt" in output
