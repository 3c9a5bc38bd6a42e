"""Ctrl-C, the end of the interpreter, the command, and the examples."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import nbclient
import nbformat
import pytest
from conftest import ROOT, end_of, start_program

COMMAND = Path(sys.executable).with_name("tamias")
QUERY = "tables.sql_query('SELECT ready(n) FROM endless')"
READY = """
    import sys, threading
    once = threading.Lock()
    def ready(n):
        # Until the program has begun to wait, Ctrl-C would be none of the job's business.
        is_too_early = sys._current_frames()[threading.main_thread().ident].f_code.co_name in EARLY
        if not is_too_early and once.acquire(blocking=False):
            print("ready")
        return n
    tables.get_config().set("parallelism.default", "1")
    tables.create_temporary_function("ready", udf(ready, result_type="INT"))
"""


def wait_until_ready(process):
    assert any("ready" in line for line in process.stdout), process.stderr.read()


@pytest.mark.parametrize(
    "waiting",
    [
        f"list({QUERY}.execute().collect())",
        f"{QUERY}.execute().print()",
        f"{QUERY}.to_pandas()",
        f"__import__('pyarrow').table({QUERY})",
        f"__import__('polars').DataFrame({QUERY})",
        f"{QUERY}.execute_insert('drain').wait()",
        f"tables.get_config().set('table.dml-sync', 'true'); {QUERY}.execute_insert('drain')",
    ],
)
def test_ctrl_c_ends_the_job_and_leaves_the_session_usable(waiting):
    early = ["<module>", "execute_insert", "__init__", "wait"] if "wait()" in waiting else []
    process = start_program(f"""{READY}
    import time
    EARLY = {early}
    try:
        try:
            {waiting}
        finally:
            time.sleep(0.1)
    except KeyboardInterrupt:
        while [row[2] for row in tables.execute_sql("SHOW JOBS").collect()] == ["RUNNING"]:
            time.sleep(0.01)
        print(list(tables.execute_sql("SELECT 'usable'").collect()))
    """)
    wait_until_ready(process)
    process.send_signal(signal.SIGINT)
    status, out, log = end_of(process)
    assert (status, out.splitlines()[-1], log) == (0, "[<Row('usable')>]", "")


def test_python_ends_cleanly_with_jobs_of_every_kind_running(tmp_path):
    process = start_program(f"""
    import itertools, sys, threading, time
    calls = threading.Semaphore(0)
    tables.create_temporary_function("same", udf(lambda n: calls.release() or n, result_type="INT"))
    tables.create_temporary_view("fed", tables.from_iterator(lambda: itertools.repeat((1,)), "n INT"))
    tables.create_temporary_view("silent", tables.from_iterator(lambda: iter(threading.Event().wait, None), "n INT"))
    unread = tables.execute_sql("SELECT same(n) FROM fed")
    threading.Thread(target=tables.sql_query("SELECT n FROM silent").to_pandas, daemon=True).start()
    tables.execute_sql("INSERT INTO drain SELECT same(n) FROM fed")
    tables.execute_sql("INSERT INTO drain SELECT n FROM silent")
    tables.execute_sql("CREATE TABLE kept (n INT) WITH ('connector' = 'filesystem', 'path' = '{tmp_path}', 'format' = 'csv')")
    seen = threading.Event()
    tables.create_temporary_function("seen", udf(lambda n: seen.set() or n, result_type="INT"))
    tables.execute_sql("INSERT INTO kept SELECT seen(n) FROM endless")
    seen.wait()
    calls.acquire()
    threading.excepthook = lambda failure: None
    sys.exit(7)
    """)
    assert end_of(process) == (7, "", "")
    assert any(file.name.startswith("part-") for file in tmp_path.iterdir())


def test_a_job_that_nobody_waits_for_is_warned_of():
    process = start_program("""
    tables.execute_sql("CREATE TABLE many WITH ('number-of-rows' = '1000000') LIKE endless")
    tables.execute_sql("INSERT INTO drain SELECT n FROM many")
    """)
    status, _, log = end_of(process)
    assert status == 0 and "is stopped before its end, as Python is ending; call wait()" in log


def test_a_function_that_never_returns_does_not_hold_the_process():
    process = start_program("""
    import threading
    has_begun = threading.Event()
    def spin(n):
        has_begun.set()
        while True:
            pass
    tables.create_temporary_function("spin", udf(spin, result_type="INT"))
    result = tables.execute_sql("SELECT spin(n) FROM endless")
    has_begun.wait()
    """)
    status, _, log = end_of(process)
    assert status == 1 and "does not return" in log


def test_a_module_may_wait_for_a_job_while_it_is_being_imported(tmp_path):
    (tmp_path / "job.py").write_text(
        textwrap.dedent("""
        from __main__ import *
        from tamias.table.udf import udaf

        class Total:
            n = 0

        class Add(AggregateFunction):
            create_accumulator = Total
            def accumulate(self, total, n):
                total.n += n
            def get_value(self, total):
                return total.n

        add = udaf(Add(), result_type="INT")
        tables.get_config().set("tamias.state.memory-limit", "1 b")
        tables.execute_sql("CREATE FUNCTION plus AS 'job.add' LANGUAGE PYTHON")
        print(list(tables.execute_sql(f"SELECT plus(n) FROM {tables.from_elements([(1,)] * 9000, ['n'])}").collect())[-1])
        """)
    )
    assert end_of(start_program("import job", cwd=tmp_path)) == (0, "<Row(9000)>\n", "")


def test_a_job_does_not_wait_for_the_import_of_the_package_that_waits_for_it(tmp_path):
    (tmp_path / "shop/jobs").mkdir(parents=True)
    (tmp_path / "shop/jobs/functions.py").write_text("from . import prices")
    (tmp_path / "shop/jobs/__init__.py").write_text(
        textwrap.dedent("""
        from __main__ import tables
        tables.execute_sql("CREATE FUNCTION f AS 'shop.jobs.functions.f' LANGUAGE PYTHON")
        tables.execute_sql("SELECT f(1)")
        """)
    )
    status, _, log = end_of(start_program("import shop.jobs", cwd=tmp_path))
    assert status == 1 and "cannot import `shop.jobs.functions` while its package is being imported" in log


def test_a_module_that_is_being_imported_has_only_pickles_that_load(tmp_path):
    (tmp_path / "job.py").write_text(
        textwrap.dedent("""
        import collections, concurrent.futures, functools
        from tamias.table._pickles import dumps, loads

        @functools.cache
        def cached():
            pass

        unnamed = lambda: 0
        Misnamed = collections.namedtuple("Point", "x")
        with concurrent.futures.ThreadPoolExecutor() as task:
            print(task.submit(loads, task.submit(dumps, cached).result()).result() is cached)
            print(*(type(task.submit(dumps, value).exception()).__name__ for value in (unnamed, Misnamed(1))))
        """)
    )
    assert end_of(start_program("import job", cwd=tmp_path)) == (0, "True\nPicklingError PicklingError\n", "")


def test_two_sessions_may_load_one_function_at_once(tmp_path):
    (tmp_path / "slow.py").write_text(
        "import time; from __main__ import udf; time.sleep(0.5); twice = udf(lambda n: n * 2, result_type='INT')"
    )
    program = """
    import concurrent.futures
    def run(n):
        session = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
        session.execute_sql("CREATE FUNCTION f AS 'slow.twice' LANGUAGE PYTHON")
        return list(session.execute_sql(f"SELECT f({n})").collect())
    print(*concurrent.futures.ThreadPoolExecutor().map(run, [1, 2]))
    """
    assert end_of(start_program(program, cwd=tmp_path)) == (0, "[<Row(2)>] [<Row(4)>]\n", "")


def test_the_main_thread_stays_the_main_one_after_the_engine_has_logged():
    process = start_program("""
    tables.execute_sql("INSERT INTO drain VALUES (1)").wait()
    import threading
    print(threading.current_thread() is threading.main_thread(), threading.Thread().daemon)
    """)
    assert end_of(process) == (0, "True False\n", "")


def test_no_other_library_is_needed_or_imported():
    process = start_program("""
    import sys
    tables.create_temporary_function("twice", udf(lambda n: n * 2, result_type="INT"))
    print(list(tables.execute_sql(f"SELECT twice(n) FROM {tables.from_elements([(1,)], ['n'])}").collect()))
    print({"numpy", "pandas", "polars", "pyarrow", "duckdb", "IPython", "typing_extensions"} & set(sys.modules))
    """)
    assert end_of(process) == (0, "[<Row(2)>]\nset()\n", "")


def test_the_command_has_its_statuses_and_stops_cleanly():
    def run(*words):
        return subprocess.run([COMMAND, *words], capture_output=True, text=True)

    assert run("--output", "csv", "-e", "SELECT 1 AS n").stdout == "n\n1\n"
    assert [run(*words).returncode for words in [("--version",), ("-e", "SELEC"), ("--nope",)]] == [0, 1, 2]
    script = """CREATE TABLE t (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '10');
        CREATE TABLE shown WITH ('connector' = 'print') AS SELECT 'ready' AS s FROM t"""
    process = subprocess.Popen([COMMAND, "-e", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    wait_until_ready(process)
    process.send_signal(signal.SIGINT)
    status, _, log = end_of(process)
    assert status == 0 and "Traceback" not in log


def test_the_canal_example_runs_under_its_name():
    out = subprocess.check_output([sys.executable, "examples/ods_canal_ingress.py"], cwd=ROOT, text=True)
    assert "OdsCanalIngressStream | FINISHED" in out and "-U[" in out


def test_the_example_notebook_runs_and_its_tables_update_in_place(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=str(ROOT / "examples"), timeout=300)
    (live,) = next(cell for cell in notebook.cells if "from_iterator" in cell.source).outputs
    assert live.data["text/plain"] == "page | views\n/ | 14\n/cart | 13\n/search?q=<b>tea</b> | 13\n3 rows"
    assert "&lt;b&gt;tea" in live.data["text/html"] and "<b>" not in live.data["text/html"]


def test_the_examples_of_the_manual_run(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(blocks) > 3
    (tmp_path / "test_manual.py").write_text("\n".join(blocks))
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", tmp_path], cwd=ROOT, check=True)
