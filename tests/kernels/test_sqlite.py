import ast
import sqlite3
import threading
from contextlib import closing

import pytest
from support.client import content_of, eventually, kind, result
from support.programs import PROJECT

from ganymede.kernels.sqlite import SPEC, SqliteKernel

ENDLESS = "with recursive n(i) as (select 1 union all select i + 1 from n) select {} from n"


@pytest.fixture
def kernel(client):
    client.server.register(SPEC, SqliteKernel)
    return client.kernel("sqlite")


def test_rows_are_tables_and_text_stays_text(kernel):
    seen = kernel.run("""
        create table t(a, "<b>"); -- a comment; with a semicolon
        create trigger g after insert on t when new.a = 1 begin insert into t values (2, x'ff'); end;
        insert into t values (1, '<i>;</i>'), (null, 1.5);
        select count(*) as n from t;
        select * from t; /* done; */""")
    assert content_of(seen, "display_data")["data"]["text/plain"] == "n\n-\n3"
    assert result(seen).splitlines() == [
        "a     <b>",
        "----  --------",
        "1     <i>;</i>",
        "2     x'ff'",
        "NULL  1.5",
    ]
    markup = content_of(seen, "execute_result")["data"]["text/html"]
    assert "<th>&lt;b&gt;</th>" in markup
    assert "<td>&lt;i&gt;;&lt;/i&gt;</td>" in markup


def test_only_the_first_rows_are_fetched(kernel):
    assert result(kernel.run(ENDLESS.format("i"))).splitlines()[-2:] == [
        "1000",
        "Only the first 1000 rows are shown.",
    ]


@pytest.mark.parametrize("code", ["selec 1", "select '\0'", "select '\ud800'"], ids=ascii)
def test_bad_sql_is_an_error_and_no_crash(kernel, client, code):
    assert content_of(kernel.run(code), "execute_reply")["status"] == "error"
    assert kernel.ask("is_complete_request", {"code": code})["status"]
    assert client.model(kernel.id)["lifecycle"]["run"] == 1


def test_an_interrupt_stops_a_query_aborts_the_queue_and_keeps_the_tables(kernel, client):
    kernel.run("create table kept(a)")
    endless, queued = kernel.execute(ENDLESS.format("count(*)")), kernel.execute("drop table kept")
    kernel.send("interrupt_request", channel="control")
    assert content_of(kernel.finish(endless), "error")["ename"] == "KeyboardInterrupt"
    assert content_of(kernel.finish(queued), "execute_reply")["status"] == "aborted"
    assert "execute_result" in map(kind, kernel.run("select * from kept"))


def test_completion_knows_keywords_tables_and_columns(kernel):
    kernel.run("create table selenium(self_test)")
    reply = kernel.ask("complete_request", {"code": "x, sel y", "cursor_pos": 6})
    assert (reply["matches"], reply["cursor_start"], reply["cursor_end"]) == (
        ["selenium", "self_test", "SELECT"],
        3,
        6,
    )


def test_inspection_shows_how_a_table_was_made(kernel):
    kernel.run("attach ':memory:' as other; create table other.Moons(radius real)")
    for code in ("select * from moons", "select radius"):
        found = kernel.ask("inspect_request", {"code": code, "cursor_pos": len(code) - 1})
        assert found["data"] == {"text/plain": "CREATE TABLE Moons(radius real)"}
    assert kernel.ask("inspect_request", {"code": "planets", "cursor_pos": 1})["found"] is False


def test_a_lost_run_ends_its_thread_even_in_mid_query(kernel, client):
    kernel.execute(ENDLESS.format("count(*)"))
    kernel.until("execute_input")
    client.end_run(kernel.id, "lost")
    kernel.until("restarting")
    client.delete(f"api/kernels/{kernel.id}")
    eventually(lambda: all(thread.name != "sqlite kernel" for thread in threading.enumerate()))


def test_it_uses_only_the_public_api():
    trees = [ast.parse(path.read_text()) for path in (PROJECT / "src/ganymede/kernels/sqlite").glob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name for name in imported if name.startswith("ganymede") and "kernels.sqlite" not in name} == {
        "ganymede"
    }


@pytest.mark.parametrize(
    "name",
    ["'data.db'", '"data.db"', "DATABASE 'da' || cast('ta.db' as text)", "'file:data.db?mode=rw' -- as\n"],
)
def test_a_file_is_found_beside_the_notebook(client, tmp_path, monkeypatch, name):
    client.server.register(SPEC, SqliteKernel)
    (folder := tmp_path / "su?b %41").mkdir()
    monkeypatch.chdir(tmp_path)
    with closing(sqlite3.connect(folder / "data.db")) as db:
        db.execute("create table t as select 42 as n")
    kernel = client.attach(client.open_session(f"{folder.name}/q.ipynb", "sqlite")["kernel"]["id"])
    seen = kernel.run(
        f"attach {name} as d; attach ':memory:' as m; vacuum d into 'copy.db'; select n from d.t"
    )
    assert result(seen).split() == ["n", "--", "42"]
    assert sorted(
        path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*") if path.is_file()
    ) == [
        f"{folder.name}/copy.db",
        f"{folder.name}/data.db",
    ]
