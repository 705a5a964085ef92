"""PostgreSQL as people rent it: shared with other programs, behind a pooler, and with a URL that was pasted in."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from database_server import free_port
from harness import SAFEPARK, SIGNAL, ok, parking, refused, until
from safepark.store.postgres_setup import read_url
from safepark.upkeep.audit import verify_log


def live_a_little(world):
    agent = world.started()
    ok(agent.call("request_approval", run_id="r", question="May I?"))
    ok(agent.call("park_run", **parking()))
    world.signal(), world.later(seconds=2)
    ok(agent.call("resume_run"))
    assert world.do(verify_log).problems == []


def tenant(postgres, url, password, rights="GRANT CREATE ON DATABASE {database} TO {role}"):
    role, database = f"t{secrets.token_hex(4)}", url.rpartition("/")[2]
    grants = rights.format(role=role, database=database)
    postgres.sql(url, f"CREATE ROLE {role} LOGIN PASSWORD '{password}' IN ROLE tenants; {grants}")
    return url.replace("safepark@", f"{role}:{password}@")


@pytest.mark.slow
@pytest.mark.parametrize("password", ["plain", "sl/ash-TAIL", "a@t-TAIL", "wh?at#a:l@l/-TAIL"])
def test_a_fresh_store_keeps_apart_from_other_tables(world, postgres, password):
    url = postgres.new_database()
    postgres.sql(url, "CREATE TABLE events (id int); CREATE TABLE schema_version AS SELECT 99 AS version")
    own = tenant(postgres, url, password)
    world.configure(database_url=own)
    live_a_little(world)
    world.cli("backup", world.folder / "backup.tar", PATH=f"{postgres.programs}:{os.environ['PATH']}")
    assert postgres.sql(url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == "2"
    world.configure(database_url=own.replace(f"{password}@", f"{password}x@"))
    said = world.cli("list", status=1).stderr
    assert "password authentication failed" in said and "TAIL" not in said and "shortly" not in said


def test_a_role_that_may_make_no_schema_is_told_what_its_owner_can_do(world, postgres):
    url = postgres.new_database()
    own = tenant(postgres, url, "pw", "SELECT 1")
    world.configure(database_url=own)
    assert "CREATE SCHEMA safepark AUTHORIZATION" in world.cli("list", status=1).stderr
    postgres.sql(url, f"CREATE SCHEMA safepark AUTHORIZATION {own.split('//')[1].split(':')[0]}")
    live_a_little(world)


def test_a_released_store_stays_where_it_is(world, postgres, first_release):
    world.configure(database_url=(url := postgres.new_database()))
    world.cli("run", "--id", "old", "--", "true", PYTHONPATH=first_release)
    live_a_little(world)
    assert {each["run_id"] for each in json.loads(world.cli("list", "--json").stdout)["runs"]} == {"old", "r"}
    assert postgres.sql(url, "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename = 'runs'") == "public"


@pytest.mark.parametrize(
    "options",
    [
        "connect_timeout=5&keepalives=1&keepalives_idle=30&sslmode=prefer&channel_binding=prefer&gssencmode=disable",
        "application_name=night%20shift&target_session_attrs=read-write&options=-c%20statement_timeout%3D9000",
        "options=-csearch_path%3Dpublic",
    ],
)
def test_usual_options_work(world, postgres, options):
    world.configure(database_url=f"{postgres.new_database()}?{options}")
    live_a_little(world)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("x", "does not exist"),
        ("?channel_binding=require", "channel_binding"),
        ("?connect_timeout=soon", "connect_timeout"),
        ("?colour=blue", "colour"),
        ("?sslmode=require", "SSL"),
        ("?sslmode=sometimes", "sslmode"),
        ("?sslrootcert=/no/such.pem", "/no/such.pem"),
    ],
)
def test_a_lasting_error_names_its_cause_and_does_not_say_to_try_again(world, postgres, ending, cause):
    world.configure(database_url=postgres.new_database() + ending)
    said = json.loads(world.cli("list", "--json", status=1).stdout)
    assert cause in said["message"] and said["code"] != "store_unavailable" and "retryable" not in said


def test_a_database_that_cannot_hold_every_character_is_refused_at_once(world, postgres):
    world.configure(database_url=postgres.new_database("-E", "LATIN1", "-T", "template0", "--locale=C"))
    refused(world.agent().call("start_run", objective="x"), "store_unusable", "LATIN1")


@pytest.mark.parametrize(
    ("url", "shown", "password"),
    [
        ("postgres://h:5432/db?user=me@srv&password=a%40b", "postgresql://h:5432/db", "a@b"),
        ("postgresql://me@srv:p%2Fw@[::1]:5/db", "postgresql://me%40srv@[::1]:5/db", "p/w"),
        ("postgresql://u:p/a?b=c@one:1,two:2/db", "postgresql://u@one:1,two:2/db", "p/a?b=c"),
        ("postgresql:///db?host=/run/postgresql", "postgresql:///db", None),
        ("postgresql://db?dbname=team&password=hunter2&user=me@srv", "postgresql://db", "hunter2"),
        ("postgresql://u:p@h?sslmode=disable", "postgresql://u@h", "p"),
    ],
)
def test_the_password_is_told_from_the_rest(url, shown, password):
    address = read_url(url)
    assert (address.shown, address.password) == (shown, password)


def start_pooler(world, postgres, program, mode):
    folder, port = Path(world.cleanup.enter_context(tempfile.TemporaryDirectory())), free_port()
    settings = f"""[databases]
* = host=127.0.0.1 port={postgres.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = trust
auth_file = {folder}/users
pool_mode = {mode}
default_pool_size = {2 if mode == "transaction" else 60}
server_round_robin = 1
"""
    world.write({"pooler.ini": settings, "users": '"safepark" ""\n'}, folder)
    if postgres.user:
        shutil.chown(folder, postgres.user)
    command = [program("pgbouncer"), *(["-u", postgres.user] if postgres.user else []), folder / "pooler.ini"]
    world.spawn(command, stderr=subprocess.DEVNULL)

    def listens():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    until(listens)
    return port


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_it_works_behind_pgbouncer(world, postgres, program, mode):
    url = postgres.new_database().replace(str(postgres.port), str(start_pooler(world, postgres, program, mode)))
    world.configure(database_url=url)
    live_a_little(world)

    def work(server):
        for number in range(20):
            ok(server.call("record_progress", run_id="r", attempt=2, note=f"{id(server)} {number}"))

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, [world.server() for _ in range(3)]))
    assert world.events().count("progress_recorded") == 60
    ok(world.started("w", workspace=False).call("register_waiter", operation="x", condition=SIGNAL, on_wake="go"))
    following = world.spawn([SAFEPARK, "trace", "w", "--follow"])
    until(lambda: "waiter_registered" in following.stdout.readline())
    world.signal("w")
    assert "signalled" in following.stdout.readline()
    world.configure(database_url=url.replace("safepark@", "stranger@"))
    assert json.loads(world.cli("list", "--json", status=1).stdout)["code"] == "store_unusable"


def test_a_port_past_the_last_and_a_role_without_the_schema_are_named(world, postgres):
    url = postgres.new_database()
    world.configure(database_url=url)
    world.cli("list")
    world.configure(database_url=tenant(postgres, url, "plain"))
    assert "may not use the schema safepark" in world.cli("list", status=1).stderr
    world.configure(database_url="postgresql://127.0.0.1:99999/db")
    assert "host and port cannot be read" in world.cli("list", status=None).stderr


def test_a_database_that_is_closed_for_maintenance_is_worth_another_try(world, postgres):
    url = postgres.new_database()
    base, _, database = url.rpartition("/")
    postgres.sql(f"{base}/postgres", f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
    world.configure(database_url=url)
    assert "cannot be used right now" in world.cli("list", status=None).stderr
