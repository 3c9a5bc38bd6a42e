"""What the benchmarks share: the settings of a race, and ways to run Tamias, Flink, a Kafka broker and tools from PyPI."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests" / "flink"))
import reference

KAFKA_SERVER = ROOT / "tests" / "servers" / "kafka"
MINI_BATCH = {
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "2s",
    "table.exec.mini-batch.size": "50000",
}
TIMED = MINI_BATCH | {"parallelism.default": "2", "pipeline.object-reuse": "true", "state.backend.type": "hashmap"}
JVM = ["-Xms8g", "-Xmx8g", "-XX:+UseParallelGC"]


def run_tamias(binary: str, script: str, config: dict[str, str]) -> tuple[float, Any, str]:
    """Return wall seconds, resource usage and standard output."""
    with (
        tempfile.NamedTemporaryFile("w", suffix=".sql") as sql,
        tempfile.TemporaryFile("w+") as out,
        tempfile.TemporaryFile("w+") as log,
    ):
        sql.write(script)
        sql.flush()
        flags = [f"-D{key}={value}" for key, value in (config | {"table.dml-sync": "true"}).items()]
        started = time.perf_counter()
        child = subprocess.Popen([binary, "--output", "jsonl", *flags, "-f", sql.name], stdout=out, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            log.seek(0)
            raise RuntimeError(f"tamias ended with status {os.waitstatus_to_exitcode(status)}: {log.read()}")
        out.seek(0)
        return seconds, usage, out.read()


def run_flink(flink: reference.Flink, script: str, config: dict[str, str]) -> dict[str, Any]:
    reply = flink.run(script, config, timeout=1800)
    if "error" in reply:
        raise RuntimeError(f"Flink: {reply['error']}")
    return reply["results"][-1]


def changelog(output: str) -> Iterator[list[Any]]:
    """Each change in the standard output of Tamias: its kind, and then its values."""
    return ([line["op"], *line["values"]] for line in map(json.loads, output.splitlines()) if "op" in line)


def final_table(changes: Iterable[list[Any]]) -> dict[tuple[Any, ...], int]:
    table: Counter[tuple[Any, ...]] = Counter()
    for op, *values in changes:
        table[tuple(values)] += 1 if op[0] == "+" else -1
    return {row: count for row, count in table.items() if count}


def installed(package: str) -> Path:
    """Install a package from PyPI in an environment of its own, unless it is there. Return the folder of its programs."""
    home = reference.CACHE / package
    if not (home / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", "--disable-pip-version-check", package], check=True)
        (home / "ready").touch()
    return home / "bin"


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


@contextmanager
def broker(folder: Path, partitions: int) -> Iterator[str]:
    """Run a Kafka broker on loopback, and give its address."""
    subprocess.run([KAFKA_SERVER], check=True, stdout=subprocess.DEVNULL)
    (folder / "extra.properties").write_text(f"num.partitions={partitions}\n")
    ports, flags = free_ports(2), {"KAFKA_JVM_FLAGS": "-Xms1g -Xmx1g -XX:+UseParallelGC"}
    address = f"127.0.0.1:{ports[0]}"
    command = [str(KAFKA_SERVER), "run", str(folder), *map(str, ports)]
    # Leaving the block closes its input, which ends it.
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | flags) as server:
        while subprocess.run(["kcat", "-L", "-m", "1", "-b", address], capture_output=True).returncode:
            if server.poll() is not None:
                raise RuntimeError(f"Kafka does not start:\n{(folder / 'log').read_text()}")
        yield address
