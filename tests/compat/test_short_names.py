"""`import jobs` works wherever importing an ordinary package would. .ci/installed tries the names of a built wheel."""

import subprocess
import sys
from pathlib import Path

import pytest

ODDITIES = {
    "a folder that cannot be searched": "sys.path.append('/' + 'x' * 300)",
    "a finder of the old kind": "sys.meta_path.append(type('Old', (), {'find_module': lambda *_: None})())",
}

#: Imports a submodule as another thread could: at the first instruction at which the short name looks complete.
OVERTAKING = """
def overtake(frame, event, _):
    if frame.f_code.co_name == "give":
        frame.f_trace_opcodes = True
        if sys.modules["jobs"].__name__ == "teei.jobs":
            import jobs.errors
        return overtake
sys.settrace(overtake)
"""


@pytest.mark.parametrize("before", [*ODDITIES.values(), OVERTAKING], ids=[*ODDITIES, "another thread"])
def test_a_submodule_is_the_same_by_both_names_despite(before):
    program = f"import sys\n{before}\nimport jobs.errors, teei.jobs.errors\nprint(sys.modules['jobs.errors'].__name__)"
    done = subprocess.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2], capture_output=True)
    assert done.stdout == b"teei.jobs.errors\n", done.stderr
