"""From store format 1 to 2. No other module knows what format 1 lacks: each passes what it reads through here.

Nothing of format 1 is changed or removed, and each write is one commit. So a run opens whichever steps it has had.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkrel.inference.calibration import CALIBRATED_RANKS, Calibration, Cases, Reliability
from sparkrel.inference.decode import PREDICTIONS
from sparkrel.inference.scoring_model import ScoringModel
from sparkrel.numeric.arrays import Array
from sparkrel.store.tables import FORMAT_VERSION, OWNER, Store, Table

if TYPE_CHECKING:
    from sparkrel.store.runs import Run

# What the rankers of format 1 read, in order.
FORMAT_1_FEATURES = (
    *("latent", "inverse", "cosine", "nearest", "typical", "log_latent", "log_inverse", "log_length"),
    *("log_top_latent", "latent_of_top", "inverse_of_top", "path_best", "forward_best", "backward_best"),
    *("log_path_best", "log_forward_best", "log_backward_best", "path_second", "forward_second", "backward_second"),
    *("path_together", "forward_together", "backward_together", "path_count", "path_chance", "backing_of_top"),
    *("top_backing", "count", "degree", "unattested", "share", "role", "other_links", "itself", "itself_reflexive"),
    *("own_count", "own_unattested", "own_degree", "own_role", "blind", "slice_edges", "mean_answers"),
    *("inverse_mean_answers", "several", "inverse_several"),
)


@dataclass(frozen=True, kw_only=True)
class Format1Calibration(Calibration):
    """Its network also learnt from the rows that another answer of their query was about to rule out."""

    several_share: Array

    def probabilities(self, cases: Cases, filled: Array) -> Array:
        lists, single = np.zeros((2, *filled.shape))
        lists[filled], single[filled] = self.chances(*cases), 1 - np.tile(self.several_share, 2)[cases.strata]
        others = np.maximum(np.minimum(lists[:, :CALIBRATED_RANKS].sum(axis=1, keepdims=True), 1) - lists, 0) * single
        return self.still_unseen * lists / (1 - (lists + others) * (1 - self.still_unseen))


def upgraded_details(details: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has float32 at any size, and rounding it would change the run's answers."""
    return {"factor_bits": 32, "requests": [kind for kind in ("asked", "exclude") if details.get(kind)]} | details


def upgraded_model(model: ScoringModel) -> ScoringModel:
    """Format 1 has no names of features, and no counted cases to bound the probabilities."""
    if (old := model.calibration) and not old.reliability:
        unbounded = Reliability(np.arange(2), np.arange(2), np.ones(2 * model.slices))
        calibration = Format1Calibration(
            old.network, old.still_unseen, unbounded, several_share=model.statistics.several_share
        )
        model = model._replace(calibration=calibration)
    return model._replace(features=FORMAT_1_FEATURES) if model.ranker and not model.features else model


def upgraded_predictions(rows: DataFrame) -> DataFrame:
    blanks = {field.name: F.lit(None).cast(field.dataType) for field in from_arrow_schema(PREDICTIONS)}
    later = blanks | {"first_published_at": F.col("published_at")}
    return rows.withColumns({name: column for name, column in later.items() if name not in rows.columns})


def upgrade_view(view: Table, query: str) -> None:
    """Unlike a new view, an altered one keeps its grants."""
    if "reasons" not in view.read().columns:
        view.spark.sql(f"ALTER VIEW {view.identifier} AS {query}")


def published_in_order(runs: "list[Run]") -> list[str]:
    """Format 1 keeps no list. There a run was withdrawn if an older one was published after it."""
    order: list[Run] = []
    for run in sorted((run for run in runs if run.status == "published"), key=lambda run: run.finished_at or 0):
        order = [*(other for other in order if other.started_at < run.started_at), run]
    return [run.run_id for run in order]


def raise_format(store: Store) -> None:
    """Comes before the new tables. It shuts out older releases, whose `forget` and `prune` would miss them."""
    if int(store["runs"].properties().get(OWNER, FORMAT_VERSION)) < FORMAT_VERSION:
        store["runs"].set_properties({OWNER: str(FORMAT_VERSION)})
