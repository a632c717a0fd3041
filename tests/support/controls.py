"""A negative control that is an ordinary test, run again without its guard."""

from inspect import signature

import pytest


def must_fail(test, request):
    """Give its parameters with `partial`. The rest are fixtures."""
    wanted = [name for name, each in signature(test).parameters.items() if each.default is each.empty]
    fixtures = {name: request.getfixturevalue(name) for name in wanted}
    with pytest.raises(AssertionError):
        test(**fixtures)
