"""The actions of `manage.py jobs`, one to a module."""
