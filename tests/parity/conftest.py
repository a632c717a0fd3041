from tests.messages.conftest import configure  # noqa: F401
