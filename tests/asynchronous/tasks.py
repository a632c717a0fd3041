import asyncio
import gc
import os
import threading
from pathlib import Path

from asgiref.sync import async_to_sync, sync_to_async

from teei.jobs import job
from teei.jobs.worker.loop import Loop
from tests.club.models import Note

bodies = []


@job(lease=1, attempts=2, backoff=0.001)
async def scripted(run):
    return await bodies[0](run)


@job
async def double(run, number):
    return 2 * number


async def wait_at(gate):
    Path(gate, f"{os.getpid()}.arrived").touch()
    while not Path(gate, "open").exists():
        await asyncio.sleep(0.02)


@job(lease=1)
async def held(run, gate):
    await run.aonce(run.id, Note.write, "before")
    try:
        await run.acall("outside", wait_at, gate)
    except asyncio.CancelledError:
        await Note.objects.acreate(text="tidied")
        raise
    await run.astep("after", Note.write, "after")
    child = await sync_to_async(run.start)(double, 21)
    return await sync_to_async(run.wait)([child])


@job
async def busy(run, effects):
    await asyncio.get_running_loop().getaddrinfo("127.0.0.1", 0)
    await asyncio.gather(*(run.aonce((run.id, n), Note.write, "busy") for n in range(effects)))
    await run.astep("nested", lambda: async_to_sync(Note.objects.acount)())
    return run.stopping


@job
async def woken(run, patience):
    """Whether a greenlet's result wakes the loop. It is handed over as Python 3.14's executors do it."""
    loop = asyncio.get_running_loop()
    result, alarm = loop.create_future(), loop.call_later(patience, int)
    threading.Timer(0.05, result.set_result, [None]).start()
    await result
    return loop.time() < alarm.when() - 0.1


@job
def count_loops(run):
    gc.collect()
    return sum(type(each) is Loop for each in gc.get_objects())


@job
def ordinary(run):
    Note.write("ordinary")


@job(time_limit=1, attempts=1)
async def hangs(run):
    await asyncio.Event().wait()
