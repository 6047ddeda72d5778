"""Delta tables that sparkrel owns, at a path or in the catalog."""

import random
import re
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike, fspath
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, DataFrameWriterV2, Row, SparkSession
from pyspark.sql import functions as F

from sparkrel.errors import InputError
from sparkrel.spark.filesystem import HadoopPath, catalog_name, quoted
from sparkrel.spark.transport import in_parallel

FORMAT_VERSION = 2
OWNER = "sparkrel.format"
OUTPUT = "sparkrel.output"
CREATION = "sparkrel.creation"
# On `forgotten`: "true" from the start of a `forget` until it has checked its work.
FORGETTING = "sparkrel.forgetting"
# Properties that Delta and the catalogs keep themselves, and refuse from a writer.
MANAGED = re.compile(
    r"delta\.(min\w+Version|columnMapping\.maxColumnId|constraints\.|rowTracking\.|inCommitTimestampEnablement)"
    r"|(option\.|clusteringColumns$|path$|Type$|txn)"
)
ATTEMPTS = 8
CONFLICTS = (
    "Concurrent",
    "CONCURRENT",
    "ProtocolChanged",
    "PROTOCOL_CHANGED",
    "MetadataChanged",
    "METADATA_CHANGED",
    "ALREADY_EXISTS",
    # Another writer made the table while this one was about to.
    "NON_EMPTY_LOCATION",
)
# Readers outside Spark lack some of the features that a platform may turn on by default.
PROPERTIES = {OWNER: str(FORMAT_VERSION), "delta.enableDeletionVectors": "false"}
# Every file of triples spans all ids, and keeping its least and greatest values takes a sixth of the write's time.
RUN_PROPERTIES = {"run_triples": {"delta.dataSkippingNumIndexedCols": "0"}}

PUBLISHED = ("entity_factors", "relation_factors", "rules", "predictions")
DERIVED = ("run_adjacency", "run_index")
RUN_DATA = (
    *("run_entities", "run_names", "run_triples", "run_literals", "run_arrays", "run_requests", "run_checkpoints"),
    *DERIVED,
)
TABLES = ("triples", "reviews", "rejects", "runs", "metrics", "forgotten", *PUBLISHED, *RUN_DATA)


@dataclass(frozen=True)
class Table:
    spark: SparkSession
    identifier: str
    place: HadoopPath | None
    is_output: bool = False
    """Whether it holds a command's `--output`, and so is none of a store's own tables."""

    @classmethod
    def at(cls, spark: SparkSession, where: str | PathLike[str]) -> "Table":
        text = fspath(where)
        if text.startswith("table:"):
            return cls(spark, catalog_name(text.removeprefix("table:")), None, True)
        place = HadoopPath.of(spark, text)
        return cls(spark, place.delta_name, place, True)

    def renamed(self, suffix: str = "", without: str = "") -> "Table":
        """The table beside this one whose name has another ending."""
        if self.place is None:
            return replace(self, identifier=f"{self.identifier[:-1].removesuffix(without)}{suffix}`")
        place = HadoopPath(self.spark, self.place.uri.removesuffix(without) + suffix)
        return replace(self, identifier=place.delta_name, place=place)

    def __str__(self) -> str:
        return str(self.place or self.identifier.replace("`", ""))

    def exists(self) -> bool:
        if self.place is None:
            return self.spark.catalog.tableExists(self.identifier)
        return any(mark.exists() for mark in self._marks(self.place))

    def properties(self) -> dict[str, str]:
        return (
            dict(map(tuple, self.spark.sql(f"SHOW TBLPROPERTIES {self.identifier}").collect())) if self.exists() else {}
        )

    def require_ours(self) -> None:
        """Refuses a table or a folder that something else made, and a table in a format from the future."""
        if self.exists():
            properties = self.properties()
            version = properties.get(OWNER)
            if OUTPUT in properties and not self.is_output:
                raise InputError(
                    f"{self} holds a command's --output, where the store needs a table of its own. Move it."
                )
            if version and int(version) > FORMAT_VERSION:
                raise InputError(
                    f"{self} has store format {version}, and this sparkrel reads up to {FORMAT_VERSION}. "
                    "Upgrade sparkrel."
                )
            foreign = version is None
        else:
            place = self.place
            foreign = bool(place and place.exists() and place.children() and not (place / "_delta_log").exists())
        if foreign:
            raise InputError(
                f"{self} exists, and sparkrel didn't create it, so it won't write there. Choose another place."
            )

    def read(self) -> DataFrame:
        return self.spark.table(self.identifier)

    def read_run(self, run_id: str) -> DataFrame:
        return self.read().where(F.col("run_id") == run_id).drop("run_id")

    def location(self) -> str:
        """A managed table's is not for us to open."""
        return self.place.uri if self.place else self._detail().location

    def replace(self, rows: DataFrame, properties: Mapping[str, str] | None = None, **options: Any) -> None:
        """In one commit. The table keeps the properties that it has."""
        self._commit(
            lambda: (
                self._creator(rows, self._own_properties() | dict(properties or {}))
                .options(**options)
                .createOrReplace()
            )
        )

    def as_output(self, overwrite: bool) -> "Table":
        self.require_ours()
        if self.exists() and OUTPUT not in self.properties():
            raise InputError(f"--output {self} belongs to a store. Choose another place.")
        if self.exists() and not overwrite:
            raise InputError(f"{self} exists. Add --overwrite to replace it.")
        return self

    def replace_output(self, rows: DataFrame) -> DataFrame:
        self.replace(rows, {OUTPUT: "true"})
        return self.read()

    def append(self, rows: DataFrame) -> None:
        self._commit(
            lambda: rows.writeTo(self.identifier).append() if self.exists() else self._create(self._creator(rows))
        )

    def merge(self, rows: DataFrame, keys: Sequence[str], value: str) -> None:
        """Replaces the rows with the same keys, in one commit. A row whose `value` is NULL deletes them."""
        rows.createTempView(view := f"sparkrel_{uuid.uuid4().hex}")
        statement = f"""
            MERGE INTO {self.identifier} t USING {view} s ON {" AND ".join(f"t.{key} = s.{key}" for key in keys)}
            WHEN MATCHED AND s.{value} IS NULL THEN DELETE
            WHEN MATCHED THEN UPDATE SET {", ".join(f"{name} = s.{name}" for name in rows.columns)}
            WHEN NOT MATCHED AND s.{value} IS NOT NULL THEN INSERT ({", ".join(rows.columns)})
                VALUES ({", ".join(f"s.{name}" for name in rows.columns)})
        """
        try:
            self._commit(lambda: self.spark.sql(statement))
        finally:
            self.spark.catalog.dropTempView(view)

    def replace_run(self, run_id: str, rows: DataFrame, properties: Mapping[str, str] | None = None) -> None:
        """Replaces one run's rows. Each run has a partition, so runs that write at once never conflict."""
        rows = rows.select(F.lit(run_id).alias("run_id"), "*")

        def write() -> None:
            if self.exists():
                rows.writeTo(self.identifier).overwrite(F.col("run_id") == run_id)
            else:
                self._create(self._creator(rows, properties).partitionedBy(F.col("run_id")))

        self._commit(write)

    def delete_runs(self, run_ids: list[str]) -> bool:
        """Whether it had rows of those runs."""
        chosen = F.col("run_id").isin(run_ids)
        if found := self.exists() and not self.read().where(chosen).isEmpty():
            self._commit(lambda: self.read().limit(0).writeTo(self.identifier).overwrite(chosen))
        return found

    def set_properties(self, properties: Mapping[str, str], like: DataFrame | None = None) -> None:
        """For sparkrel's own names and values. A table that doesn't exist is made, empty, `like` those rows."""
        if like is not None and not self.exists():
            self._commit(lambda: self._create(self._creator(like.limit(0), properties)))
        else:
            pairs = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
            self._commit(lambda: self.spark.sql(f"ALTER TABLE {self.identifier} SET TBLPROPERTIES ({pairs})"))

    def create_like(self, other: "Table", rows: DataFrame, properties: Mapping[str, str]) -> None:
        """With the other's partitioning and properties."""
        writer = self._creator(rows, other._own_properties() | dict(properties))
        columns = [F.col(quoted(name)) for name in other._detail().partitionColumns]
        self._commit((writer.partitionedBy(*columns) if columns else writer).create)

    def drop(self) -> None:
        """With all its files. A table at a path has no DROP, so its folder goes, and first what shows it to exist."""
        if self.place is None:
            self.spark.sql(f"DROP TABLE IF EXISTS {self.identifier}")
        elif self.place.exists():
            self.spark.catalog.refreshByPath(self.place.uri)
            for part in (*self._marks(self.place), self.place):
                part.delete()

    @staticmethod
    def _marks(place: HadoopPath) -> list[HadoopPath]:
        """A table exists if one of these does. A writer that died before its first commit leaves neither."""
        return [place / "_delta_log" / name for name in ("_last_checkpoint", f"{0:020}.json")]

    def _detail(self) -> Row:
        return self.spark.sql(f"DESCRIBE DETAIL {self.identifier}").collect()[0]

    def _own_properties(self) -> dict[str, str]:
        return {key: value for key, value in self.properties().items() if not MANAGED.match(key)}

    def _creator(self, rows: DataFrame, properties: Mapping[str, str] | None = None) -> DataFrameWriterV2:
        writer = rows.writeTo(self.identifier).using("delta")
        for key, value in {**PROPERTIES, **(properties or {})}.items():
            writer = writer.tableProperty(key, value)
        return writer

    def _create(self, writer: DataFrameWriterV2) -> None:
        """Fails if another writer has made the table meanwhile."""
        writer = writer.options(txnAppId=CREATION, txnVersion=0)
        # Delta creates nothing among the files of a writer that died. It does replace them, and drops this write if it
        # finds that another has made the table with the same transaction.
        if self.place and self.place.exists() and self.place.children():
            writer.tableProperty(CREATION, mark := uuid.uuid4().hex).createOrReplace()
            if self.properties().get(CREATION) == mark:
                return
        writer.create()

    def _commit(self, write: Callable[[], object]) -> None:
        for attempt in range(1, ATTEMPTS + 1):
            self.require_ours()
            try:
                write()
                return
            except (PySparkException, Py4JJavaError) as error:
                if attempt == ATTEMPTS or not any(sign in f"{type(error)} {error}"[:600] for sign in CONFLICTS):
                    raise
            time.sleep(random.uniform(0, attempt))


@dataclass(frozen=True)
class Store:
    """A folder with one table a subfolder, or a schema of the catalog."""

    spark: SparkSession
    root: HadoopPath | str

    @classmethod
    def at(cls, spark: SparkSession, where: str | PathLike[str]) -> "Store":
        text = fspath(where)
        if text.startswith("table:"):
            raise InputError(f"A store has several tables, so it can't be {text!r}. Give a folder, or schema:NAME.")
        if text.startswith("schema:"):
            return cls(spark, catalog_name(text.removeprefix("schema:")))
        root = HadoopPath.of(spark, text)
        if root.exists() and (not root.is_folder() or (root / "_delta_log").exists()):
            raise InputError(f"The store {root} must be a folder for tables, and it is a file or a table itself.")
        return cls(spark, root)

    def __str__(self) -> str:
        return str(self.root).replace("`", "") if isinstance(self.root, str) else str(self.root)

    def __getitem__(self, name: str) -> Table:
        if isinstance(self.root, str):
            return Table(self.spark, f"{self.root}.{quoted(name)}", None)
        return Table(self.spark, (self.root / name).delta_name, self.root / name)

    def require_ours(self, *names: str) -> None:
        for name in names:
            self[name].require_ours()

    def is_forgetting(self) -> bool:
        return self["forgotten"].properties().get(FORGETTING) == "true"

    def require_settled(self) -> None:
        """An unfinished `forget` may have left a table in its copy, and has not erased all that it was given."""
        if self.is_forgetting():
            raise InputError(f"A `forget` on the store {self} is under way, or was cut short. If so, run it again.")

    def tables(self) -> list[Table]:
        """All Delta tables within the store, whoever made them."""
        if isinstance(self.root, str):
            listed = (
                self.spark.sql(f"SHOW TABLES IN {self.root}").collect()
                if self.spark.catalog.databaseExists(self.root)
                else []
            )
            found = [self[row.tableName] for row in listed if not row.isTemporary]
            return [replace(table, is_output=True) for table in found]
        pending, found = [self.root] if self.root.exists() else [], []
        while pending:
            folder = pending.pop()
            if (folder / "_delta_log").exists():
                found.append(Table(self.spark, folder.delta_name, folder, True))
            else:
                pending += [child for child in folder.children() if child.is_folder()]
        return found

    def create(self) -> None:
        if isinstance(self.root, str) and not self.spark.catalog.databaseExists(self.root):
            self.spark.sql(f"CREATE SCHEMA IF NOT EXISTS {self.root}")

    def replace_run(self, run_id: str, tables: Mapping[str, DataFrame]) -> None:
        in_parallel(partial(self[name].replace_run, run_id, tables[name], RUN_PROPERTIES.get(name)) for name in tables)

    def output(self, where: str | PathLike[str], overwrite: bool) -> Table:
        """The table for an ad hoc command's rows, checked before any work is done."""
        table = Table.at(self.spark, where)
        own = [self[name] for name in TABLES]
        folders = {f"{mine.location()}/" for mine in own if mine.place or mine.exists()}
        inside = (table.place or table.exists()) and any(
            f"{table.location()}/".startswith(folder) for folder in folders
        )
        if inside or table.identifier.lower() in {mine.identifier.lower() for mine in own}:
            raise InputError(f"--output {table} is one of the store's own tables. Choose another place.")
        return table.as_output(overwrite)
