"""Finds or starts the SparkSession."""

import atexit
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import joblib
import pyspark
from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

from sparkrel.errors import InputError, SparkrelError
from sparkrel.machine import ensure_cache_folder, memory_bytes
from sparkrel.spark import handles

log = logging.getLogger(__name__)

HUGE_PAGES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
DELTA = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}

# Spark's default catalog is lost when the process ends. This one is slow to start, so it is used only where needed.
METASTORE = {"spark.sql.catalogImplementation": "hive"}

# In force from the start of a session that sparkrel makes.
STARTING = {
    "spark.python.unix.domain.socket.enabled": "true",
    # A socket's path has at most 104 bytes, and a YARN container's own temporary folder is longer.
    "spark.python.unix.domain.socket.dir": "/tmp",
    # Factor rows don't compress, and they move as a few large messages.
    "spark.buffer.size": str(1 << 20),
    "spark.broadcast.compress": "false",
    "spark.broadcast.checksum": "false",
    "spark.shuffle.compress": "false",
    "spark.shuffle.checksum.enabled": "false",
    "spark.shuffle.file.buffer": "256k",
    "spark.rdd.compress": "false",
    # Workers unpickle large arrays into fresh memory, which takes a quarter of the time with huge pages.
    "spark.executorEnv.GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    # Each broadcast join holds at least one page until the JVM collects garbage. By default that is up to 64 MB.
    "spark.buffer.pageSize": "4m",
    # A run generates several hundred classes, and by default Spark keeps 100 and compiles the others again.
    "spark.sql.codegen.cache.maxEntries": "4000",
    # Otherwise each operation on a column makes a dozen calls to the JVM, to note where in our code it stands.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
}


def start(overrides: Mapping[str, str] | None = None, places: Iterable[object] = ()) -> SparkSession:
    """The running session, or spark-submit's, or a new local one sized to this machine, for work on `places`.

    Checked on Spark 3.5 and 4.3.
    """
    if running := SparkSession.getActiveSession():
        return running
    listed = (one for place in places for one in (place if isinstance(place, list | tuple) else [place]))
    named = any(isinstance(place, str) and place.startswith(("table:", "schema:")) for place in listed)
    starting = DELTA | STARTING | (METASTORE if named else {})
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        pyspark.SparkContext._ensure_initialized()
        given = pyspark.SparkConf()
        defaults = {key: value for key, value in starting.items() if not given.contains(key)}
        spark = SparkSession.builder.config(map={**defaults, **(overrides or {})}).getOrCreate()
        # A command's rows are printed after its own settings have ended.
        for key, value in log_reading(spark).items():
            spark.conf.set(key, spark.sparkContext.getConf().get(key, value))
        return spark
    builder = SparkSession.builder.config(map={**starting, **_local_settings(), **(overrides or {})})
    if not (warehouse := Path("spark-warehouse").absolute()).exists():
        atexit.register(_remove_if_empty, warehouse)
    with _muted_children():
        return builder.getOrCreate()


def log_reading(spark: SparkSession) -> dict[str, str]:
    """By default Delta reads even the shortest log in 50 tasks."""
    return {"spark.databricks.delta.snapshotPartitions": str(min(50, spark.sparkContext.defaultParallelism))}


def _remove_if_empty(folder: Path) -> None:
    """Spark makes its catalog's folder in the working directory, even if no table goes there."""
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _muted_children() -> Iterator[None]:
    """The JVM keeps the standard error that it starts with, and fills it with notices and idle workers' traces."""
    if os.environ.get("SPARKREL_DEBUG"):
        yield
        return
    with tempfile.TemporaryFile() as chatter, os.fdopen(os.dup(2)) as real:
        os.dup2(chatter.fileno(), 2)
        try:
            yield
        except PySparkException:
            chatter.seek(0)
            reason = " ".join(chatter.read(400).decode(errors="replace").split())
            raise SparkrelError(f"Spark didn't start. It needs Java 17 or 21. Java said: {reason}") from None
        finally:
            os.dup2(real.fileno(), 2)


def require_usable(spark: SparkSession) -> None:
    if not isinstance(spark, SparkSession) or ".connect." in type(spark).__module__:
        raise InputError("Spark Connect has no RDDs or broadcasts. Run sparkrel in a classic Spark session.")
    try:
        handles.sql_parser(spark).parsePlan("VACUUM t")
        spark.catalog.currentCatalog()
    except (PySparkException, Py4JJavaError):
        settings = " ".join(f"--conf {key}={value}" for key, value in DELTA.items())
        raise InputError(
            f"This Spark session has no Delta Lake. Start it with: --packages {delta_package()} {settings}"
        ) from None


def delta_package() -> str:
    """The Maven coordinates of the Delta build that fits the installed PySpark."""
    major, minor = pyspark.__version__.split(".")[:2]
    artifact = "delta-spark_2.12" if major == "3" else f"delta-spark_{major}.{minor}_2.13"
    try:
        return f"io.delta:{artifact}:{version('delta-spark')}"
    except PackageNotFoundError:
        return f"io.delta:{artifact}:{'3.3.3' if major == '3' else '4.5.0'}"


def delta_jars() -> list[Path]:
    """Delta's JARs, fetched once: resolving them at every start is slow and noisy."""
    package = delta_package()
    cache = ensure_cache_folder() / "sparkrel" / package.replace(":", "-")
    if not cache.exists():
        log.info("Fetching %s from Maven Central, once", package)
        cache.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache.parent) as ivy:
            script = Path(ivy, "nothing.py")
            script.touch()
            submit = Path(_find_spark_home(), "bin", "spark-submit")
            command = [str(submit), "--packages", package, "--conf", f"spark.jars.ivy={ivy}", str(script)]
            if subprocess.run(command, capture_output=True, env=os.environ | _spark_environment()).returncode:
                raise SparkrelError(
                    f"Could not fetch {package} from Maven Central. "
                    "Behind a mirror, set DEFAULT_ARTIFACT_REPOSITORY to its URL."
                )
            if not cache.exists():
                Path(ivy, "jars").rename(cache)
    # The other JARs are older copies of libraries that Spark brings itself.
    return sorted([*cache.glob("io.delta_*.jar"), *cache.glob("io.unitycatalog_*.jar")])


def _spark_environment() -> dict[str, str]:
    return {"SPARK_HOME": _find_spark_home(), "PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}


def _local_settings() -> dict[str, str]:
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=str(Path(java_home, "bin")) if java_home else None):
        raise SparkrelError(
            "Java 17 or later is needed: install it (apt install openjdk-17-jre-headless) or set JAVA_HOME."
        )
    for name, value in _spark_environment().items():
        os.environ.setdefault(name, value)
    cores = joblib.cpu_count()
    logging_config = Path(__file__).with_name("log4j2.properties").as_uri()
    java_options = f"-XX:+UseParallelGC -Dlog4j2.configurationFile={logging_config}"
    # Where the system has no huge pages to ask for, Java would refuse to start, or warn on standard output.
    if HUGE_PAGES.exists() and "[madvise]" in HUGE_PAGES.read_text():
        java_options += " -XX:+UseTransparentHugePages"
    return {
        "spark.app.name": "sparkrel",
        "spark.master": "local[*]",
        # The rest is for the Python workers, which hold the arrays.
        "spark.driver.memory": os.environ.get("SPARKREL_DRIVER_MEMORY") or f"{max(1024, memory_bytes() // 3 >> 20)}m",
        "spark.driver.maxResultSize": "0",
        "spark.driver.extraClassPath": os.pathsep.join(map(str, delta_jars())),
        "spark.driver.extraJavaOptions": java_options,
        "spark.task.maxDirectResultSize": "100m",
        "spark.python.daemon.module": "sparkrel.spark.workers",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": str(cores),
        "spark.databricks.delta.snapshotPartitions": "1",
    }
