"""As `oban start` runs it, on uvloop. From 50 to 1,000, the limit of its queue makes no difference here."""

import os
import sys
from asyncio import Event

import uvloop
from oban import Oban, schema, worker
from psycopg_pool import AsyncConnectionPool

LIMIT = 500

pool = AsyncConnectionPool(os.environ["DATABASE_URL"], min_size=4, max_size=10, open=False)
#: For the job's own write, so that it commits in one round trip and Oban's queries do not queue behind it.
writes = AsyncConnectionPool(
    os.environ["DATABASE_URL"], min_size=4, max_size=10, open=False, kwargs={"autocommit": True}
)


@worker()
class Small:
    async def process(self, job):
        async with writes.connection() as connection:
            await connection.execute("INSERT INTO club_note (text, attempt, pid) VALUES (%s, 0, 0)", [job.args["text"]])


async def main(action, count=0):
    async with pool, writes:
        if action == "fill":
            await schema.uninstall(pool)
            await schema.install(pool)
            await Oban(pool=pool).enqueue_many([Small.new({"text": str(n)}) for n in range(int(count))])
        else:
            async with Oban(pool=pool, queues={"default": LIMIT}):
                await Event().wait()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
