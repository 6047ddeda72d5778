"""Finds the facts missing from very large knowledge graphs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkrel.errors import GateError, InputError, ModelError, SparkrelError

if TYPE_CHECKING:
    from sparkrel.api.analysing import classify, fold_in, query, report, resolve, similar, taxonomy
    from sparkrel.api.asking import evaluate, predict, score, sql
    from sparkrel.api.context import Result
    from sparkrel.api.running import plan, publish, rollback, run, train
    from sparkrel.api.upkeep import forget, generate, ingest, prune, runs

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
    modules = (import_module(f"sparkrel.api.{part}") for part in ("running", "asking", "upkeep", "analysing"))
    return next(getattr(module, name) for module in modules if hasattr(module, name))
