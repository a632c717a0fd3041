import os
import runpy
from unittest import mock

import teei.settings

REQUIRED = {
    "SECRET_KEY": "s",
    "DATABASE_URL": "postgres://teei@%2Fnowhere/teei",
    "REDIS_URL": "redis+socket:///nowhere",
}


def load(**variables):
    """The real settings file, run afresh with these variables and no others."""
    with mock.patch.dict(os.environ, {**REQUIRED, **variables}, clear=True):
        return runpy.run_path(teei.settings.__file__)
