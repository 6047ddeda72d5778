"""`ingest`: any source into the store's `triples` table."""

from typing import Any

from sparkrel.errors import InputError
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.read import read_input
from sparkrel.sources.reader import Source
from sparkrel.store.forgetting import without_forgotten
from sparkrel.store.results import save_rejects
from sparkrel.store.runs import new_run_id


def ingest_source(job: Job, source: Source, append: bool, overwrite: bool) -> dict[str, Any]:
    table = job.store["triples"]
    if append and overwrite:
        raise InputError("Give --append or --overwrite, not both.")
    job.store.require_ours("triples", "rejects")
    if table.exists() and not (append or overwrite):
        raise InputError(f"{table} exists. Add --append to add to it, or --overwrite to replace it.")
    with job.stage("read"):
        triples = read_input(job, source)
    # An RDF document may be empty by its grammar, but that is no reason to empty a table.
    if not triples.count and (overwrite or not triples.is_rdf):
        raise InputError(f"{triples.name} has no triples.")
    with job.stage("write"):
        job.store.create()
        rows = without_forgotten(job.store, triples.rows).distinct()
        before = table.read().count() if append and table.exists() else 0
        job.sizing.expect(before + triples.count)
        save_rejects(job.store, f"ingest-{new_run_id(None)}", [triples])
        if overwrite:
            table.replace(rows)
        else:
            table.append(rows.subtract(table.read()) if before else rows)
        total = table.read().count()
    return {
        "table": str(table),
        "rows_read": triples.count,
        "literals": triples.literals,
        "rejected_rows": triples.rejected,
        "added": total - before,
        "triples": total,
    }
