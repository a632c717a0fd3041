"""A beat or a worker that imports this goes without the guards named in its `WITHOUT` setting."""

import tests.support.unguarded  # noqa: F401
