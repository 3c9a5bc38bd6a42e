"""Flink CDC, with the Flink and the MySQL that it runs on, and the DDL by which it and Tamias read a test server."""

from __future__ import annotations

import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import servers
from harness import reference

VERSION = "3.5.0"
FLINK_VERSION = "1.20.5"
ARTIFACTS = [
    f"org.apache.flink:flink-sql-connector-mysql-cdc:{VERSION}",
    f"org.apache.flink:flink-sql-connector-postgres-cdc:{VERSION}",
    "com.mysql:mysql-connector-j:8.4.0",
]
LOGGING = {
    "mysql": ["--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--default-time-zone=+08:00"],
    "postgres": ["-c", "wal_level=logical", "-c", "max_replication_slots=100"],
}


def jars() -> Path:
    """Install the jars of Flink and of Flink CDC, unless they are there. Return their folder."""
    folder = reference.CACHE / f"flink-cdc-{VERSION}"
    if not (folder / "ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as download:
            package = f"apache-flink-libraries=={FLINK_VERSION}"
            subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", download, package], check=True)
            with tarfile.open(next(Path(download).glob("*.tar.gz"))) as archive:
                for member in archive:
                    if "/deps/lib/" in member.name and (jar := archive.extractfile(member)):
                        (folder / Path(member.name).name).write_bytes(jar.read())
        for artifact in ARTIFACTS:
            subprocess.run(["mvn", "-q", "-B", "dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={folder}"], check=True)
        (folder / "ready").touch()
    return folder


def mysql() -> Path:
    """Install MySQL 8.3, the last that this Flink CDC reads, unless it is there. Return its program."""
    prefix = reference.CACHE / "mysql-8.3"
    if not (prefix / "bin/mysqld").exists():
        options = ["--yes", "--quiet", "--prefix", str(prefix), "--override-channels", "--channel", "conda-forge"]
        subprocess.run(["micromamba", "create", *options, "mysql-server=8.3.0"], check=True)
    return prefix / "bin/mysqld"


@contextmanager
def server(name: str, *more: str) -> Iterator[servers.Database]:
    """Run `mysql` or `postgres`, with a log that can be read."""
    with tempfile.TemporaryDirectory() as folder, servers.start(name, folder, [*LOGGING[name], *more], mysql()) as database:
        if name == "mysql":
            database.execute("CREATE USER bench IDENTIFIED WITH mysql_native_password BY 'bench'; GRANT ALL ON *.* TO bench")
        yield database


def source(name: str, database: servers.Database, table: str, columns: str, options: dict[str, str]) -> str:
    """The DDL of a table `source`. In PostgreSQL, its slot has the name of the `table`, unless the `options` have another."""
    usual = {"connector": f"{name}-cdc", "hostname": "127.0.0.1", "port": str(database.port), "username": "bench", "password": "bench"}
    if name == "mysql":
        usual |= {"database-name": "bench", "server-time-zone": "Asia/Shanghai", "jdbc.properties.useSSL": "false"}
    else:
        usual |= {"database-name": "postgres", "schema-name": "public", "slot.name": table, "decoding.plugin.name": "pgoutput"}
    listed = ", ".join(f"'{key}' = '{value}'" for key, value in (usual | {"table-name": table} | options).items())
    return f"CREATE TABLE source ({columns}) WITH ({listed});\n"
