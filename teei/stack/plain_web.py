"""The site and its static files on Django's own server, for `teei up` after a plain install."""

import logging
import os

from django.contrib.staticfiles.handlers import StaticFilesHandler
from django.core.servers.basehttp import run
from django.core.wsgi import get_wsgi_application

from teei.stack.ports import LOOPBACK


def main() -> None:
    application = StaticFilesHandler(get_wsgi_application())
    logging.getLogger("django.server").disabled = True  # It logs every address, and a lesson's link is a secret.
    run(LOOPBACK, int(os.environ["PORT"]), application, threading=True)


if __name__ == "__main__":
    main()
