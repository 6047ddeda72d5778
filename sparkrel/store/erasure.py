"""Replaces a table by a new one with fewer rows and no past.

VACUUM is not enough to erase a row: Delta's log quotes keys in its statistics, and no command of Delta's deletes
today's log. The rows that stay go to a copy, the table is dropped, and it is made again from the copy. Whichever step
is cut short, `finish` can complete it.
"""

import uuid
from collections.abc import Callable

from pyspark.sql import DataFrame

from sparkrel.errors import InputError, SparkrelError
from sparkrel.spark.filesystem import quoted
from sparkrel.store.tables import Table

COPY = "_sparkrel_copy"
# The copy and the table that was made from it have the same value here.
ERASURE = "sparkrel.erasure"


def require_droppable(table: Table) -> None:
    if table.place is None and table.spark.catalog.getTable(table.identifier).tableType == "EXTERNAL":
        raise InputError(
            f"{table} is an external table, whose files and history would outlive it. "
            f"Give the folder that holds {table.location()} as the store."
        )


def replace_without_history(table: Table, clean: Callable[[DataFrame], DataFrame]) -> None:
    rows, copy = table.read(), table.renamed(suffix=COPY)
    # What an earlier try wrote before its commit.
    copy.drop()
    copy.create_like(table, clean(rows).select(*map(quoted, rows.columns)), {ERASURE: uuid.uuid4().hex})
    finish(table)


def finish(table: Table) -> None:
    """Does nothing unless the table has a copy."""
    if not (copy := table.renamed(suffix=COPY)).exists():
        return
    if not table.exists() or table.properties().get(ERASURE) != copy.properties()[ERASURE]:
        table.drop()
        table.create_like(copy, copy.read(), {})
    if table.spark.sql(f"DESCRIBE HISTORY {table.identifier}").count() != 1:
        raise SparkrelError(f"{table} still has a history after it was replaced. Did something else write to it?")
    copy.drop()
