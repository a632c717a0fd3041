from typing import Any

# The delay doubles from 2 s to 512 s and stays there, so these attempts span a day.
FOR_A_DAY: dict[str, Any] = {"attempts": 180, "backoff": 2, "group": "teei"}


def require_key(key: Any) -> Any:
    """To `using`, None means no key at all, and here that would send a duplicate without a word."""
    if key is None:
        raise TypeError('The key is None. It must name what is sent, such as "welcome:42".')
    return key
