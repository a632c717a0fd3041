import pytest

from tests.flows.billing import trial


@pytest.mark.parametrize("sends_keys", [True, False])
def test_a_billing_run_that_is_killed_twice_and_stopped_charges_each_customer_once(cluster, sends_keys):
    doubled = ["each customer is charged once", "each charge is recorded once"]
    assert trial(cluster, 6000, 100, sends_keys=sends_keys) == ([] if sends_keys else doubled)
