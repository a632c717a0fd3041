"""The library, as `teei.jobs` and `teei.health`, and the site of an education non-profit that is built on it.

Nothing is imported here, so that `teei up` can start before any setting exists.
"""
