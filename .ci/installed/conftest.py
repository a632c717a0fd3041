import sys

import pytest
from installing import ROOT, share_bytecode, uv


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder)  # By way of the source archive, so that this is checked too.
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """`install(venv, *arguments)` makes the environment if it has to, and returns its Python."""
    bytecode = tmp_path_factory.mktemp("bytecode")

    def install(venv, *arguments, cwd=ROOT):
        if not venv.exists():
            uv("venv", "--python", sys.executable, venv)
        uv("pip", "install", "--python", venv, *arguments, cwd=cwd)
        share_bytecode(venv, bytecode)
        return venv / "bin/python"

    return install
