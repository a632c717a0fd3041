"""Checks on servers that a person named. No message repeats a URL, which may hold a password."""

import psycopg
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from teei.stack.errors import StackError


def require_postgres(url: str) -> None:
    try:
        psycopg.connect(url.strip(), connect_timeout=5).close()
    except psycopg.OperationalError as error:
        raise _silent("DATABASE_URL", error) from None
    except psycopg.ProgrammingError:
        raise _malformed("DATABASE_URL", "postgres://USER:PASSWORD@HOST:5432/NAME") from None


def require_redis(url: str) -> None:
    try:
        with redis.Redis.from_url(
            url.strip(), socket_timeout=5, socket_connect_timeout=5, retry=Retry(NoBackoff(), 0)
        ) as client:
            client.ping()
    except redis.RedisError as error:
        raise _silent("REDIS_URL", error) from None
    except ValueError:
        raise _malformed("REDIS_URL", "redis://HOST:6379/0") from None


def _silent(variable: str, error: Exception) -> StackError:
    return StackError(
        f"The server that {variable} names cannot be used: {str(error).splitlines()[0]}\n"
        f"Start it, correct {variable}, or unset it to get a private server."
    )


def _malformed(variable: str, example: str) -> StackError:
    return StackError(f"{variable} should look like {example}. Correct it, or unset it to get a private server.")
