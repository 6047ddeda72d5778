"""The ranker's features. To add one, add its line here.

A stored ranker names the features that it reads, so a feature that changes its meaning must change its name.
"""

from collections.abc import Callable

import numpy as np

from sparkrel.inference.scoring_model import TEXT
from sparkrel.inference.signals import Signals
from sparkrel.inference.text import MATCHES
from sparkrel.numeric.arrays import Array
from sparkrel.rules.applying import FAMILIES

Feature = Callable[[Signals], Array]


def _of_each_family(name: str, column: str, scale: Callable[[Array], Array] = np.asarray) -> dict[str, Feature]:
    def feature(family: str) -> Feature:
        return lambda c: scale(c.rules[f"{family}_{column}"])

    return {name.format(family): feature(family) for family in FAMILIES}


def _of_match(match: str) -> dict[str, Feature]:
    return {
        f"{TEXT}{match}": lambda c: np.sqrt(c.text[match]),
        f"{TEXT}{match}_of_top": lambda c: c.text[match] / (c.best_of_query(c.text[match]) + 1e-6),
    }


# Each gives one number for each of the candidates `c`.
FEATURES: dict[str, Feature] = {
    "latent": lambda c: c.similarity["latent"] * c.sighted,
    "inverse": lambda c: c.similarity["inverse"] * c.sighted,
    "cosine": lambda c: c.similarity["cosine"] * c.sighted,
    "nearest": lambda c: c.similarity["nearest"] * c.sighted,
    "typical": lambda c: c.similarity["typical"] * c.sighted,
    "log_latent": lambda c: np.log(c.strength + 0.003) * c.sighted,
    "log_inverse": lambda c: np.log(c.inverse_strength + 0.003) * c.sighted,
    "log_length": lambda c: np.log(c.similarity["length"] + 0.003) * c.sighted,
    "log_top_latent": lambda c: np.log(c.top_strength + 0.003) * c.sighted,
    "latent_of_top": lambda c: c.strength / (c.top_strength + 1e-6),
    "inverse_of_top": lambda c: c.inverse_strength / (c.best_of_query(c.inverse_strength) + 1e-6),
    **_of_each_family("{}_best", "best"),
    **_of_each_family("log_{}_best", "best", lambda best: np.log(best + 0.003)),
    **_of_each_family("{}_second", "second"),
    **_of_each_family("{}_together", "doubt", lambda doubt: np.log(0.01 - np.log(doubt))),
    "path_count": lambda c: np.log(c.rules["path_count"] + 0.01),
    "path_chance": lambda c: np.log(c.rules["path_chance"] + 1e-5),
    "backing_of_top": lambda c: c.backing / (c.top_backing + 1e-6),
    "top_backing": lambda c: c.top_backing,
    "count": lambda c: np.log1p(c.answer["count"]),
    "degree": lambda c: np.log1p(c.answer["degree"]),
    "unattested": lambda c: ~c.attested,
    "share": lambda c: np.log(c.share + 1e-5),
    "role": lambda c: c.answer["role"],
    "other_links": lambda c: np.minimum(c.other_links, 2),
    "itself": lambda c: c.itself,
    "itself_reflexive": lambda c: c.itself * c.statistics.reflexive_share[c.slices],
    "own_count": lambda c: np.log1p(c.own["count"])[c.queries],
    "own_unattested": lambda c: (c.own["count"] == 0)[c.queries],
    "own_degree": lambda c: np.log1p(c.own["degree"])[c.queries],
    "own_role": lambda c: c.own["role"][c.queries],
    "blind": lambda c: ~c.sighted,
    "slice_edges": lambda c: np.log(c.edges)[c.slices],
    "mean_answers": lambda c: np.log(c.edges / (c.statistics.queries + 1))[c.slices],
    "inverse_mean_answers": lambda c: np.log(c.edges / (c.statistics.queries + 1))[c.slices ^ 1],
    "several": lambda c: c.statistics.several_share[c.slices],
    "inverse_several": lambda c: c.statistics.several_share[c.slices ^ 1],
    **{name: feature for match in MATCHES for name, feature in _of_match(match).items()},
    f"{TEXT}name_found": lambda c: np.minimum(c.text["shared_name_words"] / np.maximum(c.answer["name_words"], 1), 2),
    f"{TEXT}cosine": lambda c: c.text["overlap"] * np.sqrt((c.own["words"][c.queries] + 1) / (c.answer["words"] + 1)),
    f"{TEXT}name_words": lambda c: np.log1p(c.answer["name_words"]),
    f"{TEXT}words": lambda c: np.log1p(c.answer["words"]),
    f"{TEXT}own_words": lambda c: np.log1p(c.own["words"])[c.queries],
    f"{TEXT}links": lambda c: np.log(np.maximum(c.answer["degree"] - c.answer["words"], 0) + 0.3),
    f"{TEXT}own_links": lambda c: np.log(np.maximum(c.own["degree"] - c.own["words"], 0) + 0.3)[c.queries],
}


def feature_names(has_text: bool | np.bool_) -> tuple[str, ...]:
    """Those that can say something in a new run."""
    return tuple(name for name in FEATURES if has_text or not name.startswith(TEXT))
