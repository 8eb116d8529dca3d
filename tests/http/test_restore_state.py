"""Restore gives real kernels the state that they had."""

import sqlite3
from contextlib import closing
from random import Random

import pytest
from support.client import content_of, eventually
from support.notebooks import cells_in, code_cell, text_of
from support.restoring import Worker

from ganymede.kernels.sqlite import SPEC, SqliteKernel


@pytest.fixture
def client(serve):
    client = serve()
    client.server.register(SPEC, SqliteKernel)
    return client


@pytest.fixture
def python(client, tmp_path):
    return Worker(client, tmp_path)


@pytest.fixture
def sql(client, tmp_path):
    return Worker(client, tmp_path, "sqlite")


def test_a_cell_that_ran_twice_runs_twice_and_a_second_loss_gives_the_same_plan(python):
    python.do("log = []")
    python.run(python.do("log.append('x')"))
    plans = []
    for _ in range(2):
        plans.append([step | {"seconds": 0} for step in python.lose().plan()["steps"]])
        assert python.restore().items() >= {"status": "ok", "differs": []}.items()
        assert python.value("log") == "['x', 'x']"
    assert plans[0] == plans[1]
    assert python.plan().items() >= {"reason": None, "version": None, "steps": []}.items()


def test_imports_that_were_run_again_come_first_and_outputs_stay(python):
    imports = python.do("import math")
    python.do("root = math.sqrt(4); root")
    python.change(imports, "import math, json")
    python.run(imports)
    saved = python.file.read_bytes()
    assert python.lose().restore()["status"] == "ok"
    assert (python.value("json.dumps(root)"), python.file.read_bytes()) == ("'2.0'", saved)


def test_a_deleted_cell_and_a_consoles_code_are_listed_as_gone_and_run(python, client):
    deleted = python.do("a = 6")
    client.attach(python.id).run("b = 7")
    kept = python.do("c = a * b")
    python.change(deleted, None)
    steps = python.lose().plan()["steps"]
    assert [(step["id"], step["gone"]) for step in steps] == [(deleted, True), (None, True), (kept, False)]
    assert python.restore().items() >= {"ran": [deleted, kept], "steps_run": 3}.items()
    assert python.value("c") == "42"


def test_a_step_that_exits_is_left_out(python, client):
    python.do("x = 1")
    leaver = python.do("exit()")
    client.wait_for(python.id, run=2)
    assert python.plan()["left_out"] == [{"step": 2, "id": leaver, "why": "exit"}]
    assert (python.restore()["status"], python.value("x")) == ("ok", "1")


def test_what_ran_after_the_loss_wins(python, client):
    python.do("rate = 1; calls = []")
    python.lose().do("rate = 2")
    assert (python.restore()["status"], python.value("rate, calls")) == ("ok", "(2, [])")
    assert client.model(python.id)["lifecycle"].items() >= {"run": 3, "crashes": 0, "losses": 1}.items()


def test_interrupted_and_tagged_steps_are_left_out_and_earlier_ones_run(client, tmp_path):
    tagged = code_cell("mail", "sent = True", metadata={"tags": ["no-restore"]})
    python = Worker(client, tmp_path, cells=[tagged])
    python.run("mail")
    loop = python.do("n = 1")
    python.change(loop, "try:\n  print(flush=True)\n  while True: n = 2\nexcept KeyboardInterrupt: pass")
    job = python.start(loop)
    eventually(lambda: cells_in(python.file)[loop]["outputs"])
    client.json("POST", f"api/kernels/{python.id}/interrupt")
    assert python.finish(job)["status"] == "ok"
    assert [entry["why"] for entry in python.lose().plan()["left_out"]] == ["no-restore", "interrupted"]
    assert (python.restore()["status"], python.value("n, 'sent' in dir()")) == ("ok", "(1, False)")


def test_answers_are_given_again_but_a_password_or_another_question_is_asked(python):
    python.do("import getpass; who, key = input('Who?'), getpass.getpass()", "Io", "first")
    moon = python.do("moon = input('Moon?')", "Europa")
    python.change(moon, "moon = input('Planet?')")
    assert python.lose().restore("second", "Mars")["status"] == "ok"
    assert python.value("who, key, moon") == "('Io', 'second', 'Mars')"


def test_only_real_differences_are_reported_and_only_edits_and_widgets_replace_outputs(python):
    python.do("""import sys, time
for i in range(3): print(i); print(i, file=sys.stderr); time.sleep(time.time() % 0.2)
object()""")
    python.do("1 / 0")
    varying, edited = python.do("import os; print(os.getpid())"), python.do("'old'")
    widget = python.do("import ipywidgets; ipywidgets.Button()")
    python.change(edited, "'new'")
    before = cells_in(python.file)
    (differing,) = python.lose().restore()["differs"]
    assert (differing["id"], text_of(differing)) == (varying, python.value("os.getpid()") + "\n")
    assert (
        python.plan()["last"].items() >= {"status": "ok", "differs": [differing], "is_current": True}.items()
    )
    after = cells_in(python.file)
    assert [cell_id for cell_id in after if after[cell_id] != before[cell_id]] == [edited, widget]
    assert text_of(after[edited]) == "'new'"


def test_a_restore_that_stops_keeps_the_saved_output_and_can_go_on(python, client, tmp_path):
    (tmp_path / "data").write_text("42")
    python.do("log = ['first']")
    reader = python.do("log.append(open('data').read()); log")
    python.do("log.append('unwanted')")
    python.do("log.append('last')")
    (tmp_path / "data").rename(tmp_path / "away")
    client.json("POST", f"api/kernels/{python.lose().id}/restore", {"from": 2}, status=409)
    stopped = python.restore(skip=[3])
    assert (stopped["failed"], stopped["step"], stopped["error"]["ename"]) == (reader, 2, "FileNotFoundError")
    assert text_of(cells_in(python.file)[reader]) == "['first', '42']"
    python.do("import os; os.rename('away', 'data'); log.append('mended')")
    assert python.restore(**{"from": python.plan()["last"]["stopped_at"]})["status"] == "ok"
    assert python.value("log") == "['first', 'mended', '42', 'last']"
    (tmp_path / "data").rename(tmp_path / "away")
    assert (python.lose().restore()["status"], python.value("log")) == (
        "ok",
        "['first', 'mended', '42', 'last']",
    )


def test_cells_queued_before_and_behind_a_restore_all_run(python, client, tmp_path):
    python.do("log = []")
    slow = python.add("import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)\nx = 1")
    later = python.add("log.append(x)")
    jobs = [python.lose().start(slow), client.submit(python.id, {}, "restore"), python.start(later)]
    (tmp_path / "go").touch()
    assert [python.finish(job)["status"] for job in jobs] == ["ok"] * 3
    assert python.value("log") == "[1]"


@pytest.mark.parametrize(("end", "log"), [("ok", "['old', 'new']"), ("interrupt", "[]"), ("error", "[]")])
def test_code_from_a_websocket_waits_for_a_restore_as_a_queued_cell_does(python, client, end, log):
    status = "ok" if end == "ok" else "aborted"
    python.do("import getpass; log = []")
    python.do("assert getpass.getpass() == 'secret'", "secret")
    python.do("log.append('old')")
    job = client.submit(python.lose().id, {}, "restore")
    client.poll(job, 300)
    console = client.attach(python.id)
    request = console.execute("log.append('new')")
    console.ask("kernel_info_request", channel="control")  # By its answer, the server has the code too.
    if end != "interrupt":
        assert python.finish(job, "secret" if end == "ok" else "wrong")["status"] == end
    else:
        client.json("POST", f"api/kernels/{python.id}/interrupt")
    assert content_of(console.until("execute_reply", request), "execute_reply")["status"] == status
    assert python.value("log") == log


@pytest.mark.parametrize(("is_cancelled", "state"), [(False, "(['old'], 2)"), (True, "NameError")])
def test_a_restore_waits_for_a_websockets_running_code(python, client, is_cancelled, state):
    python.do("log = ['old']")
    console = client.attach(python.lose().id)
    console.execute("n = int(input())")
    console.until("input_request")
    job = client.submit(python.id, {}, "restore")
    later = console.execute("n += 1")
    if is_cancelled:
        client.json("DELETE", job)
    console.send("input_reply", {"value": "1"}, channel="stdin")
    assert content_of(console.finish(later), "execute_reply")["status"] == "ok"
    assert (python.value("n"), python.value("log, n")) == ("2", state)


def test_one_cell_used_for_four_inserts_gives_four_rows(sql):
    sql.do("create table t (n)")
    cell = sql.add("")
    for number in range(4):
        sql.change(cell, f"insert into t values ({number})")
        sql.run(cell)
    assert sql.lose().restore()["status"] == "ok"
    assert sql.value("select group_concat(n) from t").endswith("0,1,2,3")


def test_a_restore_that_was_stopped_halfway_starts_afresh(sql, client):
    sql.do("create table t (n)")
    slow = sql.do("insert into t values (1)")
    sql.change(slow, "with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) from n")
    job = client.submit(sql.lose().id, {}, "restore")
    eventually(lambda: client.poll(job, 202).items() >= {"current": slow, "has_begun": True}.items())
    client.json("DELETE", job)
    assert sql.finish(job).items() >= {"status": "aborted", "step": 2}.items()
    sql.change(slow, "insert into t values (1)")
    assert (sql.restore()["status"], sql.value("select count(*) from t")[-1]) == ("ok", "1")


def test_writes_to_an_attached_file_are_not_repeated(sql, tmp_path):
    for statement in (
        f"attach '{tmp_path}/data.db' as Disk; attach ':memory:' as scratch",
        "create table disk.t (n unique); create index disk.by_n on t (n); create table scratch.s (n)",
        "insert into disk.t values (1); insert into s values (10)",
        "insert into t values (2); update t set n = n * 10",
        "with x as (select 3) insert into t select * from x",
        '-- a note\ncreate table "disk".old (n)',
        "-- another\ninsert or ignore into [disk] . old values (1); drop table disk.old",
        "create table seen (n)",
        "create temp trigger copy after insert on seen begin insert into t values (7); end",
        f"insert into seen values (5); vacuum into '{tmp_path}/copy.db'",
    ):
        assert sql.run(sql.add(statement))["status"] == "ok"
    assert sql.lose().restore()["status"] == "ok"
    assert sql.value("select (select sum(n) from s) + (select sum(n) from seen)").endswith("15")
    sql.do("insert into t values (99)")
    with closing(sqlite3.connect(tmp_path / "data.db")) as db:
        assert [n for (n,) in db.execute("select n from t order by n")] == [3, 7, 10, 20, 99]


@pytest.mark.parametrize("counter", ["last_insert_rowid", "changes", "total_changes"])
def test_a_counter_that_a_skipped_write_had_set_is_refused_and_never_stored_wrong(sql, tmp_path, counter):
    sql.do(f"attach '{tmp_path}/data.db' as disk; create table disk.t (n); create table m (n)")
    sql.do(f"insert into t values (1); insert into t values ({counter}()); select {counter}()")
    sql.do(f"insert into m values ('{counter}()')")
    sql.do("insert into t values (3)")
    user = sql.do(f"insert into m values ({counter.upper()} ())")
    stopped = sql.lose().restore()
    assert (stopped["failed"], f"{counter}() is not known" in stopped["error"]["evalue"]) == (user, True)
    assert sql.restore(skip=[stopped["step"]])["status"] == "ok"
    assert sql.value(f"select {counter}()") == "OperationalError"
    assert sql.value("select (select count(*) from m) || (select count(*) from t)").endswith("13")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("create view w as select last_insert_rowid() x", "insert into m select x from w"),
        ("create table d (a, b default (changes()))", "insert into d (a) values (1)"),
        ("select 1", 'insert into m values ("total_changes"())'),
        (
            "create table d (a primary key) without rowid",
            "insert into d values (1); insert into m values (last_insert_rowid())",
        ),
        (
            "create table d (a unique); insert into d values (1)",
            "insert into d values (1) on conflict do update set a = last_insert_rowid()",
        ),
        (
            "create table u (n); create table disk.e (n)",
            "create temp trigger g after insert on e begin insert into u values (1); end;"
            "insert into e values (1)",
        ),
    ],
)
def test_a_restore_stops_wherever_memory_depends_on_a_skipped_write(sql, tmp_path, before, after):
    sql.do(f"attach '{tmp_path}/data.db' as disk; create table disk.t (n); create table m (n)")
    sql.do(f"{before}; insert into t values (1), (2)")
    assert sql.run(user := sql.add(after))["status"] == "ok"
    stopped = sql.lose().restore()
    assert (stopped["failed"], "attached file" in stopped["error"]["evalue"]) == (user, True)


def test_a_failed_step_that_now_fails_sooner_is_reported_as_different(sql, tmp_path):
    sql.do(f"attach '{tmp_path}/data.db' as disk; create table disk.t (n); insert into t values (1)")
    failed = sql.do("create table m as select last_insert_rowid(); select nope")
    (differing,) = sql.lose().restore()["differs"]
    assert (differing["id"], "is not known" in differing["outputs"][0]["evalue"]) == (failed, True)


def test_a_write_that_does_run_makes_its_counters_known_again(sql, tmp_path):
    sql.do(f"attach '{tmp_path}/data.db' as disk; create table disk.t (n); create table m (n)")
    sql.do("insert into t values (1); insert into m values (0) returning last_insert_rowid()")
    sql.do("update t set n = 2; insert into m values (last_insert_rowid()); insert into m values (changes())")
    assert sql.lose().restore()["status"] == "ok"
    assert sql.value("select group_concat(n) from m").endswith("0,1,1")


def test_a_transaction_that_was_open_at_the_loss_is_never_half_committed(sql, tmp_path):
    sql.do(f"attach '{tmp_path}/data.db' as disk; create table disk.t (n); create table m (n)")
    sql.do("begin; insert into disk.t values (1); insert into m values (1); commit")
    sql.do("begin; insert into disk.t values (2); insert into m values (2)")
    assert sql.lose().restore()["status"] == "ok"
    assert "rolled back" in sql.run(sql.add("commit"))["error"]["evalue"]
    assert sql.value("select (select sum(n) from t) || (select sum(n) from m)").endswith("11")


def test_a_file_that_has_gone_is_written_again_and_an_edited_write_says_that_it_was_skipped(sql, tmp_path):
    sql.do(f"attach '{tmp_path}/data.db' as disk; create table disk.t (n)")
    insert = sql.do("insert into t values (1)")
    sql.lose()
    (tmp_path / "data.db").unlink()
    assert sql.restore()["status"] == "ok"
    sql.change(insert, "insert into t values (2)")
    assert (sql.lose().restore()["status"], sql.value("select sum(n) from t")[-1]) == ("ok", "1")
    assert "did not run this" in text_of(cells_in(sql.file)[insert])


def test_a_cell_that_failed_for_want_of_the_lost_state_is_left_out(python):
    python.do("n = 10")
    add = python.do("n += 1")
    python.lose().run(add)
    assert python.restore()["left_out"] == [{"step": 3, "id": add, "why": "state_was_lost"}]
    assert python.value("n") == "11"


def test_cells_that_were_split_or_emptied_run_as_they_ran_and_a_tag_outlasts_its_cell(client, tmp_path):
    tagged = code_cell("mail", "sent = True", metadata={"tags": ["no-restore"]})
    python = Worker(client, tmp_path, cells=[tagged])
    python.run("mail")
    python.change("mail", None)
    emptied, split = python.do("c = 3; 'kept'"), python.do("a = 1\n\nb = 2")
    python.change(emptied, " ")
    python.change(split, "b = 2")
    client.json("POST", "api/cells/a.ipynb", {"source": "a = 1", "before": split})
    assert (python.lose().restore()["status"], python.value("a, b, c, 'sent' in dir()")) == (
        "ok",
        "(1, 2, 3, False)",
    )
    assert text_of(cells_in(python.file)[emptied]) == "'kept'"


def test_going_on_repeats_neither_a_cell_that_was_mended_by_hand_nor_an_earlier_one(python, client, tmp_path):
    (tmp_path / "data").touch()
    python.do("log = []")
    reader = python.do("open('data'); log.append(1)")
    python.do("log.append(2)")
    (tmp_path / "data").unlink()
    assert python.lose().restore()["step"] == 2
    client.json("POST", f"api/kernels/{python.id}/restore", {"from": 1}, status=409)
    python.change(reader, "log.append(1)")
    python.run(reader)
    assert (python.restore(**{"from": 2})["status"], python.value("log")) == ("ok", "[1, 2]")


def test_a_display_handle_updates_its_saved_output_after_a_restore(python):
    shower = python.do("print('first'); bar = display('a', display_id=True)")
    python.do("%time bar.update('b')")
    saved = python.file.read_bytes()
    assert (python.lose().restore()["differs"], python.file.read_bytes()) == ([], saved)
    python.do("bar.update('new')")
    assert text_of(cells_in(python.file)[shower]) == "first\n'new'"


LANGUAGES = {
    "python3": {
        "setup": "log = []",
        "codes": [
            "log.append({n})",
            "log = log[1:] + [len(log) * {n}]",
            "log.append(-{n}); 1 / 0; log.clear()",
            "log.append(input('Next?') * (len(log) % 3))",
        ],
        "state": "repr(log)",
    },
    "sqlite": {
        "setup": "create table t (n)",
        "codes": [
            "insert into t values ({n})",
            "update t set n = n + {n} where rowid % 2",
            "insert into t select count(*) * {n} from t; select nothing; delete from t",
            "delete from t where rowid = (select min(rowid) from t); insert into t values (-{n})",
        ],
        "state": "select group_concat(n) from t",
    },
}


@pytest.mark.parametrize(
    ("kernel", "seed"), [*(("python3", seed) for seed in range(3)), *(("sqlite", seed) for seed in range(8))]
)
def test_a_random_history_is_restored_to_the_state_of_a_twin_that_was_never_lost(
    client, tmp_path, kernel, seed
):
    random, language = Random(seed), LANGUAGES[kernel]
    worker, twin = Worker(client, tmp_path, kernel), Worker(client, tmp_path, kernel, "twin.ipynb")
    worker.do(language["setup"])
    twin.do(language["setup"])
    cells, states = {}, []

    def run(cell_id):
        answers = [str(random.random())] * ("input" in cells[cell_id])
        worker.run(cell_id, *answers)
        twin.do(cells[cell_id], *answers)

    for _ in range(3):
        for number in range(1, random.randint(6, 12)):
            act = random.choice(["add", "again", "again", "edit", "delete"]) if cells else "add"
            code = random.choice(language["codes"]).format(n=number)
            cell_id = worker.add(code) if act == "add" else random.choice(list(cells))
            if act in ("edit", "delete"):
                worker.change(cell_id, code if act == "edit" else None)
            if act == "delete":
                del cells[cell_id]
            else:
                cells[cell_id] = cells[cell_id] if act == "again" else code
                run(cell_id)
        for _ in range(random.choice((1, 1, 2))):
            worker.lose()
        assert worker.restore()["status"] == "ok"
        states.append(twin.value(language["state"]))
        assert worker.value(language["state"]) == states[-1]
    assert len(set(states)) > 1
