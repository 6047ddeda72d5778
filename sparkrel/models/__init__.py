"""The maths: one file a model, as array code that never imports Spark."""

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
