"""Database servers on loopback, each in a folder that the caller gives. `tests/servers/databases` installs them."""

from __future__ import annotations

import os
import shutil
import socket
import sqlite3
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

MYSQL = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tamias/mysql/bin/mysqld"
IS_ROOT = os.geteuid() == 0


@dataclass
class Database:
    url: str
    timestamp: str
    # Runs a statement, and returns the first value of its result.
    execute: Callable[[str], str]
    port: int = 0
    # The command of its client, which takes statements on its input.
    client: Sequence[str] = ()


def output(command: list[str], user: str | None = None) -> str:
    done = subprocess.run(command, capture_output=True, text=True, user=user, cwd="/" if user else None)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stderr or done.stdout}")
    return done.stdout.strip()


def find(program: str) -> str:
    folders = [*sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True), os.environ["PATH"], "/usr/sbin"]
    found = shutil.which(program, path=os.pathsep.join(folders))
    if not found:
        raise SystemExit(f"`{program}` is missing; tests/servers/databases installs it")
    return found


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(command: list[str], client: list[str], user: str | None = None) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, user=user, cwd="/") as server:
        try:
            while subprocess.run([*client, "SELECT 1"], capture_output=True).returncode:
                if server.poll() is not None:
                    raise RuntimeError(f"{command[0]} does not start")
                time.sleep(0.1)
            yield
        finally:
            server.terminate()


@contextmanager
def start(name: str, folder: str, more: Sequence[str] = (), mysql: Path = MYSQL) -> Iterator[Database]:
    """Run a server with `more` arguments. `mysql` is the program for that name."""
    port, data = free_port(), f"{folder}/data"
    if name == "sqlite":
        with closing(sqlite3.connect(data, isolation_level=None)) as file:
            yield Database(f"jdbc:sqlite:{data}", "DATETIME", lambda sql: "".join(str(row[0]) for row in file.execute(sql)))
    elif name == "postgres":
        user = "nobody" if IS_ROOT else None
        if user:
            shutil.chown(folder, user)
        output([find("initdb"), "-D", data, "-U", "bench", "-E", "UTF8", "--no-locale", "-A", "trust"], user)
        client = [find("psql"), "-XqAt", "-h", folder, "-p", str(port), "-U", "bench", "postgres", "-c"]
        with serving([find("postgres"), "-D", data, "-p", str(port), "-h", "127.0.0.1", "-k", folder, *more], client, user):
            url = f"jdbc:postgresql://127.0.0.1:{port}/postgres?user=bench"
            yield Database(url, "TIMESTAMP", lambda sql: output([*client, sql]), port, client[:-1])
    else:
        settings = ["--no-defaults", f"--datadir={data}", *(["--user=root"] if IS_ROOT else [])]
        if name == "mysql":
            output([str(mysql), *settings, "--initialize-insecure"])
        else:
            output([find("mariadb-install-db"), *settings, "--auth-root-authentication-method=normal", "--skip-test-db"])
        settings += [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={folder}/socket", "--loose-mysqlx=OFF", *more]
        client = [find("mariadb"), "--no-defaults", "--default-character-set=utf8mb4", "-BN", "-uroot", "-S", f"{folder}/socket", "-e"]
        with serving([str(mysql) if name == "mysql" else find("mariadbd"), *settings], client):
            output([*client, "CREATE DATABASE bench CHARACTER SET utf8mb4"])
            url = f"jdbc:{name}://127.0.0.1:{port}/bench?user=root&useSSL=false"
            yield Database(url, "DATETIME", lambda sql: output([*client, sql, "bench"]), port, [*client[:-1], "bench"])
