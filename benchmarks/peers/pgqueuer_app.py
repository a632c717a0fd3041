import os
import sys

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

URL = os.environ["DATABASE_URL"]


async def main(action, count=0):
    connection = await asyncpg.connect(URL)
    queries = Queries(AsyncpgDriver(connection))
    if action == "fill":
        if await connection.fetchval("SELECT to_regclass('pgqueuer')"):
            await queries.uninstall()
        await queries.install()
        texts = [str(n).encode() for n in range(int(count))]
        await queries.enqueue(["small"] * len(texts), texts, [0] * len(texts))
        return

    pool = await asyncpg.create_pool(URL, min_size=4, max_size=10)
    manager = QueueManager(queries)

    @manager.entrypoint("small")
    async def small(job):
        await pool.execute("INSERT INTO club_note (text, attempt, pid) VALUES ($1, 0, 0)", job.payload.decode())

    await manager.run(batch_size=50, max_concurrent_tasks=200)


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
