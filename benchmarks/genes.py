"""A default run on human-genes, from its file to an answer in SQL."""

import sys
import tempfile

import sparkrel
from benchmarks.common import DATA, show
from benchmarks.meter import Meter
from sparkrel.spark import session

QUERY = "SELECT count(*) AS triples, count_if(probability > 0.8) AS likely FROM predicted_triples"


def main(store):
    with Meter(session.start()) as meter:
        summary = sparkrel.run(DATA / "human-genes" / "all.tsv.gz", store).summary
    answer, valid = sparkrel.sql(store, QUERY).head(), summary["metrics"]["valid"]
    show("minutes", sum(stage["seconds"] for stage in meter.stages.values()) / 60)
    print(
        {
            name: summary.get(name)
            for name in (
                "triples",
                "rank",
                "iterations",
                "queries",
                "predictions",
                "expected_true",
                "index_probes",
                "index_recall",
            )
        }
    )
    print(answer, {scorer: valid[scorer]["mrr"] for scorer in valid}, valid["model"], summary["gate"])
    return not answer.likely


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(sys.argv[1] if sys.argv[1:] else scratch))
