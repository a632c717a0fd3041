from tests.faults.conftest import cluster, gate, new_gate  # noqa: F401
