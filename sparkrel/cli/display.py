"""Prints a command's result for a person, or as one JSON object."""

import json
import sys
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

SHOWN_ROWS = 50
# Wide columns that would crowd out the others. `--json` and `sql` show them.
DETAIL = ("evidence", "reasons", "latent_score", "settings", "details", "stage_seconds", "object_kind")
# A summary mentions these only where there are some.
EXCEPTIONS = (
    "attributes",
    "names",
    "reviewed",
    "literals",
    "rejected_rows",
    "queries_over_budget",
    "flagged_queries",
    "not_found",
)
LABELS = {"share": "held-out share", "held_out": "held-out triples", "valid": "held-out quality"}


def show(result: Any, as_json: bool, output: str | None, brief: bool) -> None:
    """`result` is a `Result` or a DataFrame."""
    if isinstance(result.summary, dict):
        summary = result.summary
    elif output:
        summary = {"output": output, "row_count": result.count()}
    else:
        rows = [row.asDict(recursive=True) for row in result.take(SHOWN_ROWS + 1)]
        summary = {"rows": rows[:SHOWN_ROWS], "truncated": len(rows) > SHOWN_ROWS}
    if as_json:
        print(json.dumps(summary, default=str))
    elif "rows" in summary:
        columns, rows = list(dict.fromkeys(result.columns)), summary["rows"]
        columns, rows = _in_brief(columns, rows) if brief else (columns, rows)
        _show_rows(columns, rows, summary["truncated"])
    else:
        _show_summary(summary)


def show_error(message: str, code: int, as_json: bool) -> None:
    print(f"sparkrel: {message}", file=sys.stderr)
    if as_json:
        print(json.dumps({"status": "error", "error": message, "exit_code": code}))


def _show_summary(summary: dict[str, Any]) -> None:
    lines = {
        name: f"{value:,}" if type(value) is int and name != "input_version" else _cell(value)
        for name, value in summary.items()
        if value is not None and not isinstance(value, dict) and (value or name not in EXCEPTIONS)
    }
    if absent := summary.get("not_found"):
        lines["not_found"] = ", ".join(map(repr, absent))
    if gate := summary.get("gate"):
        lines["gate"] = gate["verdict"] + " (forced)" * gate["forced"]
    for split, scorers in summary.get("metrics", {}).items():
        if "mrr" in (model := scorers["model"]):
            lines[split] = (
                f"MRR {model['mrr']:.3f} (baseline {scorers['baseline']['mrr']:.3f}), "
                f"Hits@10 {model['hits@10']:.3f}, on {model['triples']:,.0f} triples"
            )
        if "default_query_coverage" in model:
            lines["coverage"] = f"the default queries ask for {model['default_query_coverage']:.0%} of held-out facts"
        if "publication_recall" in model:
            lines["coverage"] += f", and their answers hold {model['publication_recall']:.0%}"
    for stage, cost in summary.get("stages", {}).items():
        lines[f"  {stage}"] = f"{cost['seconds']:,} s, {cost['shuffle_gib']:,} GiB shuffled"
    for name, text in lines.items():
        print(f"{LABELS.get(name, name.replace('_', ' ')):<20}{text}")


def _in_brief(columns: list[str], rows: list[dict[str, Any]]) -> tuple[list[str], list[dict[str, Any]]]:
    """A row's best reason stands for its explanation, and names are shown beside their keys if there are any."""
    if "reasons" in columns:
        rows = [row | {"explanation": row["reasons"][0]["text"]} if row["reasons"] else row for row in rows]
    names = [name for name in columns if name.endswith("_name") and name.removesuffix("_name") in columns]
    used = [name for name in names if any(row[name] for row in rows)]
    others = (name for name in columns if name not in (*DETAIL, *names))
    return [shown for name in others for shown in (name, f"{name}_name")[: 1 + (f"{name}_name" in used)]], rows


def _show_rows(columns: list[str], rows: list[dict[str, Any]], truncated: bool) -> None:
    cells = [[_cell(row[name]) for name in columns] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in columns:
        table.add_column(Text(name), overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    # Text can wrap at its spaces, but a table that cuts keys such as IRIs into pieces is unreadable.
    if console.measure(table, options=console.options.update_width(10_000)).minimum <= console.width:
        console.print(table)
    else:
        width = max(map(len, columns))
        for row in cells:
            print(*(f"{name:<{width}}  {text}" for name, text in zip(columns, row, strict=True)), "", sep="\n")
    if truncated:
        print(f"These are the first {SHOWN_ROWS} rows. --output TABLE writes them all.", file=sys.stderr)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value[:8])) + ", ..." * (len(value) > 8)
    if isinstance(value, dict):
        return f"({', '.join(map(_cell, value.values()))})"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    # Keys are the users' text, which must not steer the terminal.
    return "NULL" if value is None else "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
