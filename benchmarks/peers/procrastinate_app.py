import asyncio
import os
import sys

import procrastinate
import psycopg

URL = os.environ["DATABASE_URL"]
WRITE = "INSERT INTO club_note (text, attempt, pid) VALUES (%(text)s, 0, 0)"
STARTED = "INSERT INTO club_note (text, attempt, pid) VALUES ('started', 0, %(pid)s)"
#: The same as teei's lease and renewals.
STALLED_AFTER, HEARTBEAT = 10, 2.5

app = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=URL, min_size=4, max_size=10))


@app.task(name="small")
async def small(text):
    await app.connector.execute_query_async(WRITE, text=text)


@app.task(name="hangs")
async def hangs():
    await app.connector.execute_query_async(STARTED, pid=os.getpid())
    await asyncio.sleep(600)


async def retry_stalled(timestamp):
    """The recipe in Procrastinate's guide to stalled jobs, run each second."""
    for job in await app.job_manager.get_stalled_jobs(seconds_since_heartbeat=STALLED_AFTER):
        await app.job_manager.retry_job(job)


async def main(action, count=0):
    async with app.open_async():
        if action == "work":
            await app.run_worker_async(concurrency=8)
        elif action == "work-and-recover":
            app.periodic(cron="* * * * * *")(app.task(name="retry_stalled")(retry_stalled))
            await app.run_worker_async(concurrency=8, update_heartbeat_interval=HEARTBEAT, fetch_job_polling_interval=1)
        elif action == "hang":
            await hangs.defer_async()
        else:
            with psycopg.connect(URL) as connection:
                if connection.execute("SELECT to_regclass('procrastinate_jobs')").fetchone()[0]:
                    connection.execute("TRUNCATE procrastinate_jobs, procrastinate_workers CASCADE")
                else:
                    await app.schema_manager.apply_schema_async()
            if int(count):
                await small.batch_defer_async(*({"text": str(n)} for n in range(int(count))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
