"""Reads and writes Iceberg tables with pyiceberg and DuckDB, for the tests. `tests/servers/iceberg` installs the Python for it.

usage: engines.py duckdb TABLE [WHERE]     print the rows of the table in a folder, sorted
       engines.py pyiceberg TABLE [WHERE]  the same, and then the number of files that it has read
       engines.py rest OPTIONS NAME        print the rows of a table in the REST catalog with these options, given as JSON
       engines.py make WAREHOUSE           make the tables below, in the database `db` of a `hadoop` catalog
"""

from __future__ import annotations

import datetime
import importlib.resources
import json
import shutil
import sys
import uuid
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet
from pyiceberg import transforms, types
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.schema import Schema
from pyiceberg.table import StaticTable, Table

Row = dict[str, Any]


def as_text(value: object) -> str:
    """One spelling for what the two engines give."""
    match value:
        case None:
            return "null"
        case bytes():
            return value.hex()
        case uuid.UUID():
            return value.hex
        case datetime.datetime(tzinfo=datetime.tzinfo()):
            return f"{value.astimezone(datetime.UTC).replace(tzinfo=None)}Z"
        case dict():
            return as_text(list(value.items()))
        case list() | tuple():
            return f"[{' '.join(map(as_text, value))}]"
    return str(value)


def show(rows: Iterable[Iterable[object]]) -> None:
    for line in sorted(",".join(map(as_text, row)) for row in rows):
        print(line)


def read_with_duckdb(table: str, condition: str = "true") -> None:
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ("avro", "iceberg"):
        folder = Path(str(importlib.resources.files(f"duckdb_extension_{name}")))
        connection.load_extension(str(next(folder.rglob("*.duckdb_extension"))))
    show(connection.execute(f"SELECT * FROM iceberg_scan(?) WHERE {condition}", [table]).fetchall())


def read_with_pyiceberg(table: str, condition: str = "true") -> None:
    scan = StaticTable.from_metadata(table).scan(row_filter=condition)
    show(row.values() for row in scan.to_arrow().to_pylist())
    print(f"{len(list(scan.plan_files()))} files")


def read_from_rest(options: str, name: str) -> None:
    table = load_catalog("lake", type="rest", **json.loads(options)).load_table(name)
    show(row.values() for row in table.scan().to_arrow().to_pylist())


def append(table: Table, *rows: Row) -> None:
    table.append(pyarrow.Table.from_pylist(list(rows), schema=table.schema().as_arrow()))


def create(catalog: Catalog, name: str, columns: dict[str, types.IcebergType], version: int = 2) -> Table:
    fields = [types.NestedField(number, column, kind) for number, (column, kind) in enumerate(columns.items(), 1)]
    return catalog.create_table(f"db.{name}", Schema(*fields), properties={"format-version": str(version)})


def all_types(catalog: Catalog) -> Table:
    moment = datetime.datetime(1969, 12, 31, 23, 59, 58, 123456)
    columns: dict[str, tuple[types.IcebergType, object]] = {
        "b": (types.BooleanType(), True),
        "i": (types.IntegerType(), -1),
        "l": (types.LongType(), 2**40),
        "f": (types.FloatType(), 1.5),
        "d": (types.DoubleType(), -2.25),
        "small": (types.DecimalType(5, 2), Decimal("-1.25")),
        "large": (types.DecimalType(30, 4), Decimal("12345678901234567890.1234")),
        "s": (types.StringType(), "松"),
        "u": (types.UUIDType(), uuid.UUID(int=255).bytes),
        "fixed": (types.FixedType(2), b"\x01\x02"),
        "bytes": (types.BinaryType(), b"\xff"),
        "day": (types.DateType(), moment.date()),
        "clock": (types.TimeType(), moment.time()),
        "ts": (types.TimestampType(), moment),
        "tz": (types.TimestamptzType(), moment.replace(tzinfo=datetime.UTC)),
        "a": (types.ListType(101, types.IntegerType(), False), [1, None]),
        "m": (types.MapType(102, types.StringType(), 103, types.IntegerType(), False), {"k": 1}),
        "r": (types.StructType(types.NestedField(104, "x", types.IntegerType())), {"x": 7}),
    }
    table = create(catalog, "all_types", {name: kind for name, (kind, _) in columns.items()})
    append(table, {name: value for name, (_, value) in columns.items()}, {})
    return table


def evolved(catalog: Catalog) -> Table:
    """Each of its three snapshots has another schema and another partition spec. The first is tagged."""
    point = types.StructType(types.NestedField(101, "x", types.IntegerType()))
    columns = {"id": types.IntegerType(), "name": types.StringType(), "note": types.StringType(), "ts": types.TimestampType()}
    table = create(catalog, "evolved", columns | {"point": point})
    days = [datetime.datetime(2026, 1, day, 12) for day in (1, 2, 3)]
    append(table, {"id": 1, "name": "one", "note": "dropped", "ts": days[0], "point": {"x": 1}})
    table.manage_snapshots().create_tag(table.snapshots()[0].snapshot_id, "first").commit()

    with table.update_schema() as schema:
        schema.rename_column("name", "label").delete_column("note").rename_column("point.x", "y")
        schema.update_column("id", types.LongType())
    table.update_spec().add_field("ts", transforms.DayTransform()).commit()
    append(table, {"id": 2, "label": "two", "ts": days[1], "point": {"y": 2}})

    table.update_schema().add_column("note", types.StringType()).add_column(("point", "x"), types.IntegerType()).commit()
    with table.update_spec() as spec:
        spec.add_field("id", transforms.BucketTransform(4)).add_field("label", transforms.TruncateTransform(2))
    append(table, {"id": 3, "label": "three", "ts": days[2], "point": {"y": 3, "x": 4}, "note": "new"})
    return table


def respecified(catalog: Catalog) -> Table:
    """It has a row from before it was partitioned by buckets of its key, and one from after."""
    fields = [types.NestedField(1, "id", types.LongType(), required=True), types.NestedField(2, "v", types.StringType())]
    table = catalog.create_table("db.respecified", Schema(*fields, identifier_field_ids=[1]))
    table.update_spec().add_field("id", transforms.TruncateTransform(10)).commit()
    append(table, {"id": 1, "v": "old"}, {"id": 11, "v": "old"})
    table.update_spec().remove_field("id_trunc_10").add_field("id", transforms.BucketTransform(4)).commit()
    append(table, {"id": 2, "v": "old"})
    return table


def imported(catalog: Catalog) -> Table:
    """It is of format version 1, and has a file without field ids that lies outside its folder."""
    table = create(catalog, "imported", {"id": types.LongType(), "name": types.StringType()}, version=1)
    file = Path(table.location()).parent.parent / "lent.parquet"
    pyarrow.parquet.write_table(pyarrow.table({"name": ["lent"], "id": [1]}), file)
    table.add_files([str(file)])
    table.update_schema().rename_column("name", "label").commit()
    return table


def make(warehouse: str) -> None:
    catalog = load_catalog("lake", type="sql", uri="sqlite://", warehouse=warehouse)
    catalog.create_namespace("db")
    for table in (all_types(catalog), evolved(catalog), respecified(catalog), imported(catalog)):
        metadata = Path(table.location()) / "metadata"
        shutil.copy(table.metadata_location, metadata / "v1.metadata.json")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["duckdb", *arguments]:
            read_with_duckdb(*arguments)
        case ["pyiceberg", *arguments]:
            read_with_pyiceberg(*arguments)
        case ["rest", options, name]:
            read_from_rest(options, name)
        case ["make", warehouse]:
            make(warehouse)
        case _:
            sys.exit(__doc__)
