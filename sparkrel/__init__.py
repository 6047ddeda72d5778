"""Finds the facts missing from very large knowledge graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkrel.errors import GateError, InputError, ModelError, SparkrelError

if TYPE_CHECKING:
    from sparkrel.api.analysis import classify, fold_in, query, report, resolve, similar, taxonomy
    from sparkrel.api.context import Result
    from sparkrel.api.maintenance import forget, generate, ingest, prune, review, runs
    from sparkrel.api.prediction import evaluate, predict, score, sql
    from sparkrel.api.training import plan, publish, rollback, run, train

__all__ = [
    "GateError",
    "InputError",
    "ModelError",
    "Result",
    "SparkrelError",
    "classify",
    "evaluate",
    "fold_in",
    "forget",
    "generate",
    "ingest",
    "plan",
    "predict",
    "prune",
    "publish",
    "query",
    "report",
    "resolve",
    "review",
    "rollback",
    "run",
    "runs",
    "score",
    "similar",
    "sql",
    "taxonomy",
    "train",
]


def __getattr__(name: str) -> Any:
    """The API loads on first use, so that `--help` and the Python workers don't wait for it."""
    if name not in __all__:
        raise AttributeError(f"module 'sparkrel' has no attribute {name!r}")
    modules = (import_module(f"sparkrel.api.{part}") for part in ("training", "prediction", "maintenance", "analysis"))
    found = (getattr(module, name, None) for module in modules)
    return next(value for value in found if getattr(value, "__module__", "").startswith("sparkrel.api."))
