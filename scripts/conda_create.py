"""Installs one package from conda-forge into a folder, on a machine with no conda: conda_create.py FOLDER PACKAGE"""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def create(folder: str, package: str) -> None:
    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    await install(records, folder, show_progress=False)


asyncio.run(create(*sys.argv[1:]))
