"""A project on SQLite, with no broker. test_capture.py runs its tests."""
