"""Sentry, told where an error happened and nothing about the people involved."""

from teei import extra


def start(dsn: str, environment: str) -> None:
    extra.require("sentry-sdk", "SENTRY_DSN")
    import sentry_sdk  # Here, so that a site without Sentry does not pay for the import.

    sentry_sdk.init(
        dsn=dsn,
        environment=environment,
        # The SDK sends each of these unless it is told not to.
        data_collection={
            "user_info": False,
            "cookies": {"mode": "off"},
            "http_headers": {"request": {"mode": "off"}},
            "http_bodies": [],
            "url_query_params": {"mode": "off"},
            "database_query_data": False,
            "queues": False,
            "stack_frame_variables": False,
        },
        max_breadcrumbs=0,  # They hold the URLs of outgoing requests, and a webhook's URL is a secret.
    )
