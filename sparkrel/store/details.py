"""What a run records of itself. Its JSON has the fields that the stages so far have set."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from sparkrel.config import Settings
from sparkrel.evaluation.metrics import Headline


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True)


class Iteration(Record):
    loss: float
    held_out_mrr: float | None
    seconds: float


class Verdict(Record):
    verdict: Literal["passed", "failed", "not assessed", "off"]
    reasons: list[str]
    compared_with: dict[str, float] = Field(default={})
    forced: bool = False


class Details(Record):
    checksum: str | None = None
    """Of the input. The next seven are those of the other sources, and of the reviews."""
    valid: str | None = None
    test: str | None = None
    asked: str | None = None
    exclude: str | None = None
    labels: str | None = None
    candidates: str | None = None
    reviews: str | None = None
    requests: Sequence[str] = ()
    """The kinds of rows that the run has in `run_requests`."""
    rank: int = 0
    salt: int = 0
    share: float = 0
    warm_start: str | None = None
    triples: int = 0
    entities: int = 0
    predicates: int = 0
    attributes: int = 0
    names: int = 0
    reviewed: int = 0
    held_out: int = 0
    literals: int = 0
    rejected_rows: int = 0
    iterations: int = 0
    kept_iteration: int = 0
    loss: float = 0
    curve: Sequence[Iteration] = ()
    factor_bits: int = 0
    rules: int = 0
    ranker: str | None = None
    metrics: Headline = Field(default={})
    gate: Verdict | None = None
    publication: Settings | None = None
    queries: int = 0
    queries_over_budget: int = 0
    flagged_queries: int = 0
    predictions: int = 0
    expected_true: int | None = None
    search: str | None = None
    index_probes: int | None = None
    index_recall: float | None = None
    error: str | None = None
    outcome: str | None = None
    """The status that the run had when it was pruned."""

    def __or__(self, later: "Details") -> "Details":
        return self.model_copy(update={name: getattr(later, name) for name in later.model_fields_set})
