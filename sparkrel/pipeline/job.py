"""What every command works with: the cluster, the store and the settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike

from pyspark.sql import SparkSession

from sparkrel import session
from sparkrel.config import Settings
from sparkrel.progress import Stages
from sparkrel.sources.columns import Reading
from sparkrel.sources.reader import Source, Triples, read_triples
from sparkrel.store.runs import Run
from sparkrel.store.tables import Store
from sparkrel.transport import Cluster
from sparkrel.tuning import WORKING, Sizing, sql_settings


@dataclass(frozen=True)
class Job:
    cluster: Cluster
    store: Store
    settings: Settings
    stage: Stages
    sizing: Sizing

    def following(self, run: Run) -> "Job":
        return replace(self, settings=run.settings_with(self.settings))

    def read_input(self, source: Source, version: int | None = None) -> Triples:
        return self._read(source, Reading(self.settings.changed({"input.version": version}).input))

    def read_other(self, source: Source, open_places: bool = False) -> Triples:
        """Reads validation triples, queries and the like, which may be in another form than the input."""
        for_input_only = {"format": "auto", "where": None, "version": None, "separator": None, "header": None}
        return self._read(source, Reading(self.settings.input.model_copy(update=for_input_only), False, open_places))

    def _read(self, source: Source, reading: Reading) -> Triples:
        # Until it has been read, a source may be of any size.
        self.sizing.close()
        triples = read_triples(self.cluster, source, reading)
        self.sizing.expect(triples.count)
        return triples


@contextmanager
def open_job(spark: SparkSession, store: str | PathLike[str], settings: Settings) -> Iterator[Job]:
    session.require_usable(spark)
    with sql_settings(spark, WORKING | session.log_reading(spark)), Sizing(spark) as sizing, Cluster(spark) as cluster:
        yield Job(cluster, Store.at(spark, store), settings, Stages(cluster.context), sizing)
