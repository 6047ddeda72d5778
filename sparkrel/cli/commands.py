"""The commands and their flags. A command calls the API function of its name, which has the same parameters."""

from typing import Any

from typer import Argument, Option

SOURCE = "A Delta table, table:NAME, or Parquet, CSV, TSV, JSON Lines or RDF files."
Text, Number = str | None, int | None

FLAGS: dict[str, tuple[Any, Any]] = {
    "input": (Text, Option(metavar="SRC", help=f"The triples. {SOURCE}")),
    "store": (Text, Option(metavar="DEST", help="The folder, URI or schema:NAME that holds sparkrel's tables.")),
    "query": (Text, Argument(help="A SELECT over predictions, predicted_triples, rules, metrics, runs, ...")),
    "valid": (Text, Option(metavar="SRC", help="Triples to hold out, instead of a share of the input.")),
    "test": (Text, Option(metavar="SRC", help="Triples to report quality on.")),
    "queries": (Text, Option(metavar="SRC", help="Triples with ? or NULL in the place to predict.")),
    "triples": (Text, Option(metavar="SRC", help=f"The triples. {SOURCE}")),
    "exclude": (Text, Option(metavar="SRC", help="Triples never to predict.")),
    "labels": (Text, Option(metavar="SRC", help="Names and text: entity, name and perhaps description.")),
    "candidates": (Text, Option(metavar="SRC", help="The only answers to give: entity and perhaps predicate.")),
    "confirm": (Text, Option(metavar="SRC", help="Triples that are facts.")),
    "reject": (Text, Option(metavar="SRC", help="Triples that are false, and never to be predicted.")),
    "withdraw": (Text, Option(metavar="SRC", help="Triples whose reviews no longer hold.")),
    "predicates": (Text, Option(metavar="P,...", help="Predict only these predicates.")),
    "model": (Text, Option(help="weighted (default), rescal, nonnegative, logistic, lfm or blockmodel.")),
    "rank": (Number, Option(help="Factors per entity. Default: 128, less on a small graph.")),
    "iterations": (Number, Option(help="Run exactly this many. Default: stop when quality stops rising.")),
    "top_k": (Number, Option(help="Answers per query. Default: 10.")),
    "seed": (Number, Option(help="Default: 0.")),
    "run_id": (Text, Option(metavar="ID", help="Names the run, so that the same command resumes it.")),
    "run": (Text, Option(metavar="ID|latest|published", help="The run to use.")),
    "columns": (Text, Option(metavar="S,P,O", help="The input's subject, predicate and object columns.")),
    "predicate": (Text, Option(metavar="NAME", help="The predicate of an edge list that has none.")),
    "where": (Text, Option(metavar="SQL", help="Read only the input rows that satisfy this.")),
    "input_version": (Number, Option(help="The version of a Delta input. Default: the latest.")),
    "size": (Number, Option(help="About how many triples. Default: 1,000,000.")),
    "nodes": (Number, Option(help="How many entities. Default: a tenth of the triples.")),
    "entities": (Text, Option(metavar="SRC", help="A table of entities, or a file with one key on each line.")),
    "relations": (Number, Option(help="How many predicates. Default: 50.")),
    "withheld": (Text, Option(metavar="TABLE", help="Also write the true facts that the graph lacks.")),
    "integer_keys": (bool, Option("--integer-keys", help="Integers instead of IRIs.")),
    "executors": (Number, Option(help="Default: this session's cluster.")),
    "cores": (Number, Option(help="Of each executor.")),
    "memory": (float | None, Option(metavar="GIB", help="Of each executor, with its Python workers.")),
    "protocol": (Text, Option(help="links (default), predicates, or cells for AUC-PR by cross-validation.")),
    "unknown": (Text, Option(metavar="SRC", help="Cells that are neither true nor false, and so not judged.")),
    "of": (Text, Option(metavar="entities|predicates", help="Default: entities.")),
    "type": (Text, Option(metavar="CLASS", help="Only entities of this class or its subclasses.")),
    "pattern": (
        Text,
        Argument(help="A SPARQL SELECT, or just its triple patterns: '?p :bornIn ?c . ?c :partOf :France'"),
    ),
    "factors": (Text, Option(metavar="TABLE", help="The Delta table to write the new entities' factors to.")),
    "force": (bool, Option("--force", help="Publish whatever the gate says, and over a newer run.")),
    "append": (bool, Option("--append", help="Add to the table.")),
    "output": (Text, Option(metavar="TABLE", help="The Delta table to write the rows to, or the report's file.")),
    "overwrite": (bool, Option("--overwrite", help="Replace the table if it exists.")),
    "config": (Text, Option(metavar="FILE.toml", help="A file of settings.")),
    "set": (list[str] | None, Option(metavar="SECTION.KEY=VALUE", help="One setting. May be repeated.")),
    "json": (bool, Option("--json", help="Print one JSON object.")),
}
READING = "columns predicate where input_version"
TRAINING = f"valid test labels queries exclude candidates predicates model rank iterations top_k seed run_id {READING}"
ROWS = "output overwrite"
# What each does, the flags that it needs, and those that it may have.
COMMANDS = {
    "run": ("Train on a graph, then publish the facts that it is missing.", "input store", TRAINING),
    "train": ("Store a run, and publish nothing.", "input store", TRAINING),
    "publish": (
        "Predict, gate and publish a stored run, by default the latest.",
        "store",
        "run force queries exclude candidates predicates top_k",
    ),
    "predict": (
        "Answer queries with a stored run, by default the published one.",
        "store queries",
        f"run top_k exclude candidates predicates {ROWS}",
    ),
    "score": ("Rate triples, or audit the graph for its least plausible facts.", "store", f"triples run {ROWS}"),
    "evaluate": ("Measure a stored run.", "store", f"test protocol unknown run {ROWS}"),
    "plan": (
        "Estimate a run's time, memory, shuffle and disk, and give its spark-submit settings.",
        "",
        f"input store size nodes relations executors cores memory queries model rank iterations top_k {READING}",
    ),
    "similar": ("Find the nearest entities, or predicates.", "store", f"of entities top_k run {ROWS}"),
    "resolve": ("Find likely duplicates, and group them.", "store", f"type top_k run {ROWS}"),
    "classify": ("Predict missing types or labels.", "store", f"predicates entities candidates top_k run {ROWS}"),
    "taxonomy": ("Sort the entities into a hierarchy of clusters.", "store", f"run {ROWS}"),
    "fold-in": (
        "Predict for new entities, without training again.",
        "store triples",
        f"queries candidates factors predicates top_k run {ROWS}",
    ),
    "query": ("Answer a SPARQL pattern over known and likely facts.", "pattern store", f"run candidates {ROWS}"),
    "report": ("Write one HTML page about a run.", "store", f"run {ROWS}"),
    "review": ("Confirm or reject triples, for all later commands and runs.", "store", "confirm reject withdraw"),
    "ingest": ("Load triples into the store's triples table.", "input store", f"append overwrite {READING}"),
    "sql": ("Query the store's tables.", "query store", ROWS),
    "runs": ("List the store's runs.", "store", ""),
    "rollback": ("Publish an earlier run again, by default the one before.", "store", "run exclude candidates"),
    "generate": (
        "Write a seeded graph of any size, with planted structure.",
        "output",
        "size nodes relations seed withheld integer_keys overwrite",
    ),
    "forget": ("Erase entities from the store, for good.", "store entities", ""),
    "prune": ("Delete old runs' data and old files.", "store", ""),
}
