"""The site of an education non-profit, built on `jobs` and `health`.

Nothing is imported here, so that `teei up` can start before any setting exists.
"""
