"""sparkrel as real processes: killed, submitted to a cluster, and on other kinds of store."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pyspark
import pytest
from pyarrow.fs import S3FileSystem, copy_files

import sparkrel
from sparkrel.spark import session
from sparkrel.synthetic.people import save, true_facts, withhold
from tests.helpers import QUICK_PLANS, files_of, frame, rows_of, traces, triple

ROOT = Path(__file__).parents[1]
SUBMIT = Path(pyspark.__path__[0], "bin", "spark-submit")
FACTS = true_facts(500)
# A submitted job must start its own JVM, not join the one of these tests.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_GATEWAY")} | {
    "PYSPARK_PYTHON": sys.executable,
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARKREL_DRIVER_MEMORY": "2g",
    # These jobs are too short for Java's optimizing compiler and verifier, or whole-stage code generation, to pay.
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote "
    "-Dspark.sql.codegen.wholeStage=false "
    "-Dspark.sql.adaptive.enabled=false -Dspark.log.level=WARN "
    + " ".join(f"-D{key}={value}" for key, value in QUICK_PLANS.items()),
}


@contextmanager
def started(*arguments, **options):
    """On leaving, the process and all that it started get SIGKILL."""
    options = {"env": ENVIRONMENT, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    with subprocess.Popen(list(map(str, arguments)), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    with suppress(psutil.Error):
                        child.kill()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def read_until(process, text):
    seen = []
    for line in process.stdout:
        seen.append(line)
        if text in line:
            return "".join(seen)
    pytest.fail(f"{text!r} never came:\n{''.join(seen[-40:])}")


def summary_of(process):
    lines = process.stdout.read().splitlines()
    assert process.wait() == 0, [line for line in lines if line.startswith("sparkrel:")] or lines[-40:]
    return json.loads(next(line for line in lines if line.startswith('{"run_id"')))


def wait_for(condition, seconds=900):
    """The limit only ends a hang, so it must leave room for a slow machine."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


def answers(store):
    return {(*triple(row), row["predicted"]): row["score"] for row in rows_of(store / "predictions")}


def submit(job, *arguments, before=()):
    jars = list(map(str, session.delta_jars()))
    paths = os.pathsep.join(jars)
    # From Delta 4.5, its JARs must be loaded in the same way as those that `--packages` brings for S3.
    delta = ("--driver-class-path", paths, "--conf", f"spark.executor.extraClassPath={paths}")
    settings = (*(("--jars", ",".join(jars)) if "--packages" in before else delta), "--conf", "spark.ui.enabled=false")
    return (
        SUBMIT,
        *settings,
        *before,
        job if isinstance(job, Path) else ROOT / "jobs" / f"{job}.py",
        *arguments,
        "--json",
    )


def test_a_submitted_session_reads_delta_logs_in_one_task_a_core(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "from sparkrel.spark import session\n"
        "print('tasks:', session.start().conf.get('spark.databricks.delta.snapshotPartitions'))"
    )
    with started(*submit(script, before=("--master", "local[3]"))) as process:
        assert read_until(process, "tasks: ").endswith("tasks: 3\n")


@pytest.mark.long
def test_a_run_killed_in_every_stage_leaves_the_predictions_whole_and_resumes_to_the_same_result(spark, tmp_path):
    source, store = tmp_path / "source", tmp_path / "store"
    frame(spark, FACTS).write.format("delta").save(str(source))
    sparkrel.run(frame(spark, FACTS[50:]), store, run_id="old", rank=12)
    expected = shutil.copytree(store, tmp_path / "undisturbed")
    sparkrel.run(source, expected, run_id="new", rank=12)
    old = answers(store)
    flags = (
        "--input",
        source,
        "--store",
        store,
        "--run-id",
        "new",
        "--rank",
        12,
        "--set",
        "store.checkpoint_seconds=0",
        "--json",
    )
    command = (sys.executable, "-m", "sparkrel", "run", *flags)

    def commits(table):
        return len(list((store / table / "_delta_log").glob("*.json")))

    # A stage logs when it is done, so each kill lands in the stage that follows, or after a table's commit. Stages that
    # leave the store untouched share one kill. The last one, after the loop, lands in pruning.
    attempts = [
        (["Reading ", "read: done"], None),
        (["checkpoint after iteration 1"], None),
        (["train: done", "rules: done", "ranker: done"], None),
        ([], "run_triples"),
        (["gate: done"], None),
        (["load: done", "gate: done"], "rules"),
    ]
    log = ""
    for lines, table in attempts:
        before, states = table and commits(table), []
        with started(*command) as process:
            for line in lines:
                log += read_until(process, line)
                states.append(len(lines) > 1 and files_of(store))
            if table:
                wait_for(lambda: commits(table) > before or process.poll() is not None)  # noqa: B023
                assert process.poll() is None, process.stdout.read()
        assert all(state == states[0] for state in states), lines
        assert answers(store) == old, (lines, table)
        if "checkpoint after iteration 1" in lines:
            frame(spark, [("late", "is", "late")]).write.format("delta").mode("append").save(str(source))
    with started(*command) as process:
        read_until(process, "publish: done")
        before = commits("runs")
        wait_for(lambda: commits("runs") > before)
    assert "Resuming run new after iteration" in log
    assert ("new", "published", 0) in [
        (row["run_id"], row["status"], row["input_version"]) for row in rows_of(store / "runs")
    ]
    assert answers(store) == answers(expected) != old
    assert not list(store.glob("run_checkpoints/run_id=*/*"))
    with started(*command[:3], "prune", "--store", store, "--json", stderr=subprocess.DEVNULL) as process:
        assert json.loads(process.stdout.read()) == {"pruned": []}


@pytest.mark.long
def test_the_wheel_on_a_growing_cluster_matches_local_mode_though_each_stage_loses_a_worker(spark, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True, capture_output=True
    )
    shipped = next(tmp_path.glob("*.whl")).rename(tmp_path / "sparkrel.zip")
    source, (port,) = save(withhold(FACTS)[0], tmp_path / "facts.tsv"), free_ports(1)
    settings = {"model.rank": 8, "model.iterations": 3, "engine.broadcast_mb": 0.004, "engine.blocks": 18}
    local = sparkrel.run(source, tmp_path / "local", settings=settings).summary
    flags = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    master, growing = (
        f"spark://127.0.0.1:{port}",
        ("enabled=true", "shuffleTracking.enabled=true", "initialExecutors=1"),
    )
    cluster = ["--master", master, "--py-files", shipped]
    cluster += [word for setting in growing for word in ("--conf", f"spark.dynamicAllocation.{setting}")]
    worker = (SUBMIT.with_name("spark-class"), "org.apache.spark.deploy.worker.Worker", master, "--host", "127.0.0.1")
    worker += ("--webui-port", 0, "--cores", 1, "--memory", "2g", "--work-dir")

    def executors():
        ours = (child for daemon in daemons for child in psutil.Process(daemon.pid).children(recursive=True))
        found = []
        for child in ours:
            with suppress(psutil.Error):
                if child.name() == "java" and "CoarseGrainedExecutorBackend" in str(child.cmdline()):
                    found.append(child)
        return sorted(found, key=psutil.Process.create_time)

    with ExitStack() as stack:
        daemons = [stack.enter_context(started(ROOT / "deploy" / "standalone.sh", tmp_path / "cluster", port))]
        log = tmp_path / "cluster" / "master.log"
        wait_for(lambda: log.exists() and log.read_text().count("Registering worker") == 2)
        command = submit("run", "--input", source, "--store", tmp_path / "cluster-store", *flags, before=cluster)
        job = stack.enter_context(started(*command, cwd=tmp_path))
        # Each line comes as a stage begins, or in the midst of training. The oldest executor holds the most.
        stages = ("read", "train", "rules", "ranker", "evaluate", "gate", "predict")
        for line in ("Reading ", f"{stages[0]}: done", "iteration 2", *(f"{stage}: done" for stage in stages[1:])):
            read_until(job, line)
            wait_for(executors)
            oldest = executors()[0].parent()
            for process in (oldest, *oldest.children(recursive=True)):
                with suppress(psutil.Error):
                    process.kill()
            folder = tmp_path / f"worker-{len(daemons)}"
            daemons.append(stack.enter_context(started(*worker, folder, stdout=subprocess.DEVNULL)))
        summary = summary_of(job)
    assert (summary["status"], summary["ranker"]) == ("published", "fitted")
    assert summary["rules"] == local["rules"] > 0
    assert local["predictions"] > 200
    assert answers(tmp_path / "cluster-store") == pytest.approx(answers(tmp_path / "local"), abs=1e-3)


@pytest.mark.long
def test_a_store_in_the_catalog_can_be_queried_from_another_session(tmp_path):
    source = save(FACTS[:200], tmp_path / "facts.tsv")
    plain, city = ("--master", "local[2]"), next(o for _, p, o in FACTS if p == "bornIn")
    with started(
        *submit("run", "--input", source, "--store", "schema:kg", "--rank", 8, before=plain), cwd=tmp_path
    ) as job:
        summary = summary_of(job)
    (tmp_path / "analyst.py").write_text(
        "from pyspark.sql import SparkSession\n"
        f"spark = SparkSession.builder.config(map={session.DELTA}).enableHiveSupport().getOrCreate()\n"
        "names = ('predictions', 'predicted_triples')\n"
        "print('rows', [spark.sql(f'SELECT * FROM kg.{name}').count() for name in names])\n"
        "import sparkrel\n"
        "print('run', sparkrel.train('table:kg.predicted_triples', 'schema:kg', rank=4).summary['input_version'])\n"
        "sparkrel.review('schema:kg', reject=spark.sql('SELECT * FROM kg.predicted_triples ORDER BY score LIMIT 1'))\n"
        "spark.sql('ALTER VIEW kg.predicted_triples AS SELECT subject FROM kg.predictions')\n"
        "sparkrel.publish('schema:kg', run='published')\n"
        "print('again', spark.sql('SELECT reasons FROM kg.predicted_triples NATURAL JOIN kg.reviews').count())\n"
        f"print('erased', sparkrel.forget('schema:kg', spark.sql(\"SELECT '{city}'\")).summary['found'])\n"
        "print('left', spark.table('kg.predicted_triples').count())\n"
    )
    with started(*submit("run", before=plain)[:-2], "analyst.py", cwd=tmp_path) as analyst:
        rows, triples = json.loads(read_until(analyst, "rows [").rsplit("rows ", 1)[1])
        read_until(analyst, "run None")
        read_until(analyst, "again 0")
        read_until(analyst, "erased 1")
        left = int(read_until(analyst, "left ").rsplit("left ", 1)[1])
    assert summary["predictions"] == rows > triples > left > 0
    assert not [path for text in (f"'{city}'", f'"{city}\\') for path in traces(tmp_path / "spark-warehouse", text)]


def test_a_store_on_s3(tmp_path):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    ports = dict(
        zip(
            (
                "master.port",
                "master.port.grpc",
                "volume.port",
                "volume.port.grpc",
                "filer.port",
                "filer.port.grpc",
                "s3.port",
                "s3.port.grpc",
            ),
            free_ports(8),
            strict=True,
        )
    )
    identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": "s3cr3t-key"}], "actions": ["Admin"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    server = (
        "weed",
        "server",
        "-s3",
        f"-s3.config={tmp_path / 's3.json'}",
        f"-dir={tmp_path}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.volumeSizeLimitMB=64",
        "-master.telemetry=false",
    )
    hadoop = next(Path(pyspark.__path__[0], "jars").glob("hadoop-client-api-*.jar")).stem.rsplit("-", 1)[1]
    s3a = {
        "endpoint": f"http://127.0.0.1:{ports['s3.port']}",
        "endpoint.region": "us-east-1",
        "path.style.access": "true",
        "access.key": "test",
        "secret.key": "s3cr3t-key",
    }
    s3a["aws.credentials.provider"] = "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider"
    before = ["--master", "local[2]", "--packages", f"org.apache.hadoop:hadoop-aws:{hadoop}"]
    before += [word for name, value in s3a.items() for word in ("--conf", f"spark.hadoop.fs.s3a.{name}={value}")]

    with started(
        *server, *(f"-{name}={port}" for name, port in ports.items()), stdout=subprocess.DEVNULL, cwd=tmp_path
    ):

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", ports["s3.port"])) == 0

        wait_for(listening)
        bucket = S3FileSystem(
            access_key="test",
            secret_key="s3cr3t-key",
            endpoint_override=s3a["endpoint"],
            region="us-east-1",
            allow_bucket_creation=True,
        )
        bucket.create_dir("graphs")
        with bucket.open_output_stream("graphs/facts.tsv") as stream:
            stream.write(save(FACTS[:200], tmp_path / "facts.tsv").read_bytes())
        with started(
            *submit(
                "run", "--input", "s3a://graphs/facts.tsv", "--store", "s3a://graphs/kg", "--rank", 8, before=before
            ),
            cwd=tmp_path,
        ) as job:
            summary = summary_of(job)
        copy_files("graphs/kg", str(tmp_path / "copy"), source_filesystem=bucket, use_threads=False)
    assert len(answers(tmp_path / "copy")) == summary["predictions"] > 0
    assert "s3cr3t" not in str(rows_of(tmp_path / "copy" / "runs"))


def test_kernels_run_from_a_zip_where_no_cache_folder_can_be_written(tmp_path):
    shipped = shutil.make_archive(tmp_path / "shipped", "zip", ROOT, "sparkrel")
    (tmp_path / "file").touch()
    script = "import sparkrel.numeric.arrays as a; print(a.lower_bound(a.np.arange(5), 0, 5, 3), '.zip' in a.__file__)"
    closed = {"HOME": tmp_path / "file", "TMPDIR": tmp_path, "PYTHONPATH": shipped}
    with started(sys.executable, "-c", script, env=closed, cwd=tmp_path) as process:
        assert process.stdout.read() == "3 True\n"
