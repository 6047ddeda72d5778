"""The maths: one file a model, as array code that never imports Spark."""

from importlib.metadata import entry_points

from sparkrel.errors import InputError
from sparkrel.models.base import Model
from sparkrel.models.blockmodel import Blockmodel
from sparkrel.models.lfm import Lfm
from sparkrel.models.logistic import Logistic
from sparkrel.models.nonnegative import Nonnegative
from sparkrel.models.rescal import Rescal
from sparkrel.models.weighted import Weighted

MODELS: dict[str, type[Model]] = {
    kind.__name__.lower(): kind for kind in (Weighted, Rescal, Nonnegative, Logistic, Lfm, Blockmodel)
}


def find_model(name: str) -> type[Model]:
    """One of ours, or one that an installed package offers as an entry point."""
    if name in MODELS:
        return MODELS[name]
    if name not in (offered := entry_points(group="sparkrel.models")).names:
        raise InputError(f"There is no model {name!r}. The models are: {', '.join((*MODELS, *sorted(offered.names)))}.")
    return offered[name].load()
