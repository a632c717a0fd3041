from urllib.parse import quote, urlsplit, urlunsplit

from django.conf import settings


def task_url(task_id: str) -> str:
    """Where Flower shows a message, or "". The login, query and fragment of HEALTH_FLOWER_URL never reach a page."""
    try:
        scheme, host, path, *rest = urlsplit((getattr(settings, "HEALTH_FLOWER_URL", None) or "").strip())
    except ValueError:
        return ""
    usable = scheme in ("http", "https") if host else not scheme and path.startswith("/")
    # An "@" further on means that a "/", "?" or "#" in the password has made the login look like the host.
    if not (task_id and usable) or "@" in "".join([path, *rest]):
        return ""
    return urlunsplit((scheme, host.rpartition("@")[2], f"{path.rstrip('/')}/task/{quote(task_id)}", "", ""))
