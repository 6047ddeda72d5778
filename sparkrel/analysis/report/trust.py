"""For which predicates a run's answers can be trusted, by its held-out triples."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from sparkrel.evaluation.metrics import Metric

JUDGED_TRIPLES = 10
STANDARD_ERRORS = 2
TRUSTED_HITS = 0.5


class Quality(NamedTuple):
    predicate: str | None
    """None for all."""
    triples: float
    mrr: float
    baseline: float
    standard_error: float
    hits: float
    """The share of the held-out answers that is among the first three."""

    @property
    def trust(self) -> str:
        if self.triples < JUDGED_TRIPLES:
            return "too few to judge"
        if self.mrr - self.baseline <= STANDARD_ERRORS * self.standard_error:
            return "no better than counting"
        return "trusted" if self.hits >= TRUSTED_HITS else "leads only"


def qualities(metrics: Iterable[Metric]) -> list[Quality]:
    """From one split's metrics: that of all predicates, and then each one's, the commonest first."""
    found = defaultdict[str | None, dict[tuple[str, str], float]](dict)
    for metric in metrics:
        found[metric.predicate][metric.scorer, metric.metric] = metric.value
    rows = (
        Quality(
            *(predicate, of["model", "triples"], of["model", "mrr"], of["baseline", "mrr"]),
            max(of[scorer, "mrr_standard_error"] for scorer in ("model", "baseline")),
            of["model", "hits@3"],
        )
        for predicate, of in found.items()
        if ("model", "mrr") in of
    )
    return sorted(rows, key=lambda row: (row.predicate is not None, -row.triples, row.predicate))
