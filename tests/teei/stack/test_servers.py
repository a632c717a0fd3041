import socket
import stat

import psutil
import psycopg
import pytest
import redis

from teei.stack.errors import StackError
from teei.stack.home import Home
from teei.stack.servers import Postgres, Redis


@pytest.fixture(scope="module")
def closed_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers") / "nobody else's"
    folder.mkdir(mode=0o700)
    return folder


@pytest.fixture(scope="module")
def postgres(closed_folder):
    with Postgres(closed_folder / ("a long name " * 12) / "é", options=["fsync=off", "work_mem=5MB"]) as server:
        yield server


def ask(server, sql):
    with psycopg.connect(server.url) as connection:
        return connection.execute(sql).fetchone()[0]


def addresses(server):
    return {each.laddr for each in psutil.Process(server.pid).net_connections("all") if each.status == "LISTEN"}


def test_postgres_starts_under_a_long_closed_path_and_leaves_it_closed(postgres, closed_folder):
    assert ask(postgres, "show work_mem") == "5MB"
    assert stat.S_IMODE(closed_folder.stat().st_mode) == 0o700


def test_postgres_is_on_loopback_behind_a_password(postgres):
    assert ask(postgres, "show listen_addresses") == "127.0.0.1"
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(postgres.url.replace(postgres.password, "wrong"))


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_postgres_keeps_its_data(postgres, ending):
    with psycopg.connect(postgres.url) as connection:
        connection.execute(f"create table after_{ending} as select 7 as kept")
    getattr(postgres, ending)()
    assert postgres.pid is None

    postgres.start()

    assert ask(postgres, f"select kept from after_{ending}") == 7


def test_a_failed_start_quotes_the_server(postgres):
    with pytest.raises(StackError, match="no_such_setting"):
        Postgres(postgres.directory, options=["no_such_setting=1"]).start()


def test_a_taken_port_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(StackError, match=f"port {port} is taken"):
            Redis(tmp_path, port).start()


@pytest.mark.parametrize(("persist", "left"), [(True, b"1"), (False, None)])
def test_redis_keeps_its_data_only_if_asked(tmp_path, persist, left):
    with Redis(tmp_path / "with spaces", persist=persist) as server:
        redis.Redis.from_url(server.url).set("kept", 1)
        server.stop()
        server.start()
        assert redis.Redis.from_url(server.url).get("kept") == left


def test_redis_is_on_loopback_behind_a_password_that_no_command_line_shows(tmp_path):
    with Redis(tmp_path) as server:
        assert addresses(server) == {("127.0.0.1", server.port)}
        assert server.password not in " ".join(psutil.Process(server.pid).cmdline())
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", server.port, retry=None).ping()


def test_an_abandoned_postgres_makes_way_although_nobody_reaps_it(postgres):
    home = Home(postgres.directory)
    home.pids.mkdir()
    home.note(postgres)

    with home.occupied(), Postgres(postgres.directory, postgres.port, ["fsync=off"]) as successor:
        assert ask(successor, "select 1") == 1
    postgres.start()
