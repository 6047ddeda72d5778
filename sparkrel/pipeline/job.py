"""What every command works with: the cluster, the store and the settings."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from typing import TypeVar

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkrel.config import Settings, with_broadcast_bytes
from sparkrel.spark import session
from sparkrel.spark.progress import Stages
from sparkrel.spark.transport import Cluster
from sparkrel.spark.tuning import WORKING, Sizing, broadcast_bytes, sql_settings
from sparkrel.store.runs import Run
from sparkrel.store.tables import Store

log = logging.getLogger(__name__)

T = TypeVar("T")

ATTEMPTS = 10
TRAINING_ONLY = re.compile(r"(model|holdout|rules)\.|ranker\.enabled|attributes\.(enabled|bins)|ontology\.merge")


@dataclass(frozen=True)
class Job:
    cluster: Cluster
    store: Store
    settings: Settings
    stage: Stages
    sizing: Sizing

    def following(self, run: Run) -> "Job":
        trained_with = Settings().changed(run.settings.model_dump()).given()
        for name, value in self.settings.given().items():
            if TRAINING_ONLY.match(name) and value not in (None, trained_with.get(name)):
                log.warning("%s has no effect: run %s was trained with %r", name, run.run_id, trained_with.get(name))
        return replace(self, settings=run.settings_with(self.settings))

    def retrying(self, work: "Callable[[Job, bool], T]") -> T:
        """Repeats work that lost every copy of some state with its executors. `work` is told if it is a repeat."""
        for attempt in range(ATTEMPTS - 1):
            try:
                with self.cluster.scope() as scope:
                    return work(replace(self, cluster=scope), attempt > 0)
            except (PySparkException, Py4JJavaError) as error:
                if not re.search(r"Checkpoint block \S+ not found", str(error)):
                    raise
            log.warning("Lost executors held the only copies of some state. Going on from what the store has")
        return work(self, True)


@contextmanager
def open_job(spark: SparkSession, store: str | PathLike[str], settings: Settings, settled: bool) -> Iterator[Job]:
    session.require_usable(spark)
    with sql_settings(spark, WORKING | session.log_reading(spark)), Sizing(spark) as sizing, Cluster(spark) as cluster:
        opened = Store.at(spark, store)
        if settled:
            opened.require_settled()
        settings = with_broadcast_bytes(settings, broadcast_bytes(spark))
        yield Job(cluster, opened, settings, Stages(cluster.context), sizing)
