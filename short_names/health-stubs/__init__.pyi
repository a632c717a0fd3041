# For type checkers only. The submodules are .py files, since pyright warns of a stub that has no source beside it.
from teei.health import *  # noqa: F403
