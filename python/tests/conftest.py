import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from tamias.table import EnvironmentSettings, TableEnvironment

ROOT = Path(__file__).resolve().parents[2]
ENDLESS = "CREATE TABLE endless (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '100')"
DRAIN = "CREATE TABLE drain (n INT) WITH ('connector' = 'blackhole')"


@pytest.fixture
def tables():
    tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
    tables.get_config().set("table.local-time-zone", "UTC").set("parallelism.default", "1")
    return tables


def values(table):
    """The values of each change of a table."""
    return [tuple(row) for row in table.execute().collect()]


def changes(result):
    return [(str(row.get_row_kind()), *row) for row in result.collect()]


def start_program(body, **options):
    """Starts a program that has `tables`, with the tables `endless` and `drain`."""
    head = f"""
        from tamias.table import *
        from tamias.table.udf import udf
        tables = TableEnvironment.create(EnvironmentSettings.in_streaming_mode())
        tables.execute_sql({ENDLESS!r})
        tables.execute_sql({DRAIN!r})
    """
    command = [sys.executable, "-u", "-c", textwrap.dedent(head) + textwrap.dedent(body)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def end_of(process):
    """The exit status, the output and the log of a process."""
    try:
        out, log = process.communicate(timeout=120)
    finally:
        process.kill()
    return process.returncode, out, log
