"""The functions that plan, train and publish runs."""

from collections.abc import Mapping
from tempfile import TemporaryDirectory
from typing import Any

from pyspark.sql import SparkSession

from sparkrel import pipeline
from sparkrel.api.context import Destination, Names, Result, job_for
from sparkrel.config import resolve
from sparkrel.errors import InputError
from sparkrel.pipeline.encode import modelled_triples
from sparkrel.pipeline.publish import PublishOptions
from sparkrel.pipeline.read import Sources, read_input, read_other
from sparkrel.planning.estimates import (
    TYPICAL_KEY_BYTES,
    Machines,
    current_machines,
    estimate,
    settings_on,
    survey,
    typical_shape,
)
from sparkrel.sources.reader import Source
from sparkrel.store.runs import find_run, new_run_id


def run(
    input: Source,
    store: Destination,
    *,
    valid: Source | None = None,
    test: Source | None = None,
    labels: Source | None = None,
    queries: Source | None = None,
    exclude: Source | None = None,
    candidates: Source | None = None,
    predicates: Names | None = None,
    model: str | None = None,
    rank: int | None = None,
    iterations: int | None = None,
    top_k: int | None = None,
    seed: int | None = None,
    run_id: str | None = None,
    columns: Names | None = None,
    predicate: str | None = None,
    where: str | None = None,
    input_version: int | None = None,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> Result:
    """Trains on a graph, then publishes the facts that it is missing: `train`, then `publish`.

    Args:
        input: The triples: a DataFrame, a path, a list of paths, or `table:NAME`.
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        valid: Triples to hold out, instead of a share of the input.
        test: Triples to report quality on.
        labels: Names and text: the columns `entity`, `name`, and perhaps `description`.
        queries: Triples with `?` or NULL in the place to predict.
        exclude: Triples never to predict.
        candidates: The only entities to give as answers: a column `entity`, and perhaps `predicate`.
        predicates: Predict only these predicates.
        model: The factor model. The default is `weighted`.
        rank: Factors for each entity. The default follows the model and the size of the graph.
        iterations: Run exactly so many. By default, training stops when quality stops rising.
        top_k: Answers for each query. The default is 10.
        seed: The default is 0.
        run_id: Names the run, so that the same call resumes it.
        columns: The input's subject, predicate and object columns.
        predicate: The predicate of an edge list that has none.
        where: Read only the input rows that satisfy this SQL condition.
        input_version: The version of a Delta input. The default is the latest.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        The run's summary, with its `predictions` and `metrics`.

    Raises:
        InputError: A source or a setting is bad.
        GateError: The quality gate refused the run, which is stored but not published.
        ModelError: Training diverged or collapsed.

    Example:
        >>> sparkrel.run("dump.nt.gz", "kg").predictions.where("probability > 0.8").show()
    """
    with job_for(locals()) as job:
        sources, name = Sources(input, valid, test, queries, exclude, labels, candidates), new_run_id(run_id)
        done = job.retrying(lambda job, again: pipeline.train_and_publish(job, sources, name, again or bool(run_id)))
        return Result.of(job.store, done)


def train(
    input: Source,
    store: Destination,
    *,
    valid: Source | None = None,
    test: Source | None = None,
    labels: Source | None = None,
    queries: Source | None = None,
    exclude: Source | None = None,
    candidates: Source | None = None,
    predicates: Names | None = None,
    model: str | None = None,
    rank: int | None = None,
    iterations: int | None = None,
    top_k: int | None = None,
    seed: int | None = None,
    run_id: str | None = None,
    columns: Names | None = None,
    predicate: str | None = None,
    where: str | None = None,
    input_version: int | None = None,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> Result:
    """Stores a run, and publishes nothing.

    Args:
        input: The triples: a DataFrame, a path, a list of paths, or `table:NAME`.
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        valid: Triples to hold out, instead of a share of the input.
        test: Triples to report quality on.
        labels: Names and text: the columns `entity`, `name`, and perhaps `description`.
        queries: Triples with `?` or NULL in the place to predict.
        exclude: Triples never to predict.
        candidates: The only entities to give as answers: a column `entity`, and perhaps `predicate`.
        predicates: Predict only these predicates.
        model: The factor model. The default is `weighted`.
        rank: Factors for each entity. The default follows the model and the size of the graph.
        iterations: Run exactly so many. By default, training stops when quality stops rising.
        top_k: Answers for each query. The default is 10.
        seed: The default is 0.
        run_id: Names the run, so that the same call resumes it.
        columns: The input's subject, predicate and object columns.
        predicate: The predicate of an edge list that has none.
        where: Read only the input rows that satisfy this SQL condition.
        input_version: The version of a Delta input. The default is the latest.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        The run's summary, with its `metrics`.

    Raises:
        InputError: A source or a setting is bad.
        ModelError: Training diverged or collapsed.

    Example:
        >>> sparkrel.train("train.tsv", "kg", valid="valid.tsv", rank=64).metrics.show()
    """
    with job_for(locals()) as job:
        sources, name = Sources(input, valid, test, queries, exclude, labels, candidates), new_run_id(run_id)
        done, _ = job.retrying(lambda job, again: pipeline.train_run(job, sources, name, again or bool(run_id)))
        return Result.of(job.store, done)


def publish(
    store: Destination,
    *,
    run: str | None = "latest",
    force: bool = False,
    queries: Source | None = None,
    exclude: Source | None = None,
    candidates: Source | None = None,
    predicates: Names | None = None,
    top_k: int | None = None,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> Result:
    """Predicts with a stored run and, if it passes the gate or is forced, replaces the published tables.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        run: A run id, `latest` or `published`.
        force: Publish whatever the gate says, and over a newer run.
        queries: Triples with `?` or NULL in the place to predict.
        exclude: Triples never to predict.
        candidates: The only entities to give as answers: a column `entity`, and perhaps `predicate`.
        predicates: Predict only these predicates.
        top_k: Answers for each query. The default is 10.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        The run's summary. Its status is `superseded` if a newer run is published.

    Raises:
        InputError: A source or a setting is bad, or the store has no such run.
        GateError: The quality gate refused the run, which is stored but not published.

    Example:
        >>> sparkrel.publish("kg", run="monday", top_k=20)
    """
    with job_for(locals()) as job:
        found, options = find_run(job.store, run or "latest"), PublishOptions(queries, exclude, candidates, force)
        return Result.of(job.store, job.retrying(lambda job, _: pipeline.publish_run(job, found, options)))


def rollback(
    store: Destination,
    *,
    run: str | None = None,
    exclude: Source | None = None,
    candidates: Source | None = None,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> Result:
    """Publishes an earlier run again, as it was last published.

    Args:
        store: The folder, URI or `schema:NAME` that holds sparkrel's tables.
        run: A run id. The default is the run that was published before the current one.
        exclude: Triples never to predict.
        candidates: The only entities to give as answers: a column `entity`, and perhaps `predicate`.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        That run's summary.

    Raises:
        InputError: The store keeps no such run.

    Example:
        >>> sparkrel.rollback("kg").run_id
    """
    with job_for(locals()) as job:
        return Result.of(job.store, job.retrying(lambda job, _: pipeline.roll_back(job, run, exclude, candidates)))


def plan(
    input: Source | None = None,
    store: Destination | None = None,
    *,
    size: int | None = None,
    nodes: int | None = None,
    relations: int = 200,
    executors: int | None = None,
    cores: int | None = None,
    memory: float | None = None,
    queries: Source | None = None,
    model: str | None = None,
    rank: int | None = None,
    iterations: int | None = None,
    top_k: int | None = None,
    columns: Names | None = None,
    predicate: str | None = None,
    where: str | None = None,
    input_version: int | None = None,
    config: Destination | None = None,
    settings: Mapping[str, Any] | None = None,
    spark: SparkSession | None = None,
) -> Result:
    """Estimates a run's time, memory, shuffle and disk, and writes nothing.

    Args:
        input: The triples to plan for.
        store: A store whose forgotten entities are left out.
        size: Plan for a typical graph of so many triples instead.
        nodes: Its entities. The default is a tenth of the triples.
        relations: Its predicates.
        executors: The default is this session's cluster.
        cores: Of each executor.
        memory: GiB of each executor, with its Python workers.
        queries: Triples with `?` or NULL in the place to predict.
        model: The factor model. The default is `weighted`.
        rank: Factors for each entity. The default follows the model and the size of the graph.
        iterations: Run exactly so many. By default, training stops when quality stops rising.
        top_k: Answers for each query. The default is 10.
        columns: The input's subject, predicate and object columns.
        predicate: The predicate of an edge list that has none.
        where: Read only the input rows that satisfy this SQL condition.
        input_version: The version of a Delta input. The default is the latest.
        config: A TOML file of settings.
        settings: Settings by dotted name. They override the file, and the other arguments override them.
        spark: The session. The default is that of a DataFrame among the arguments, the active one, or a new local one.

    Returns:
        A summary with the estimates, and the flags for spark-submit.

    Raises:
        InputError: A source or a setting is bad, or not exactly one of `input` and `size` is given.

    Example:
        >>> sparkrel.plan(size=10**9, executors=10, cores=8, memory=64).summary["minutes"]
    """
    arguments = dict(locals())
    if (input is None) == (size is None):
        raise InputError("Give either --input, or --size for a typical graph of that many triples.")
    if any(amount is not None and not 0 < amount < 1e6 for amount in (executors, cores, memory)):
        raise InputError("--executors, --cores and --memory (GiB) must be above 0 and below a million.")
    with TemporaryDirectory() as empty, job_for(arguments | {"store": store or f"file:{empty}"}) as job:
        machines = Machines(executors or 1, cores or 4) if executors or cores else current_machines(job.cluster)
        machines = machines._replace(memory=memory * 2**30) if memory else machines
        if input is None:
            assert size is not None
            shape, key_bytes = typical_shape(size, nodes or size // 10, relations), float(TYPICAL_KEY_BYTES)
        else:
            with job.stage("read"):
                source = read_input(job, input).require_links()
                triples = modelled_triples(job, source.links, source.literal_rows if source.literals else None)
                shape, key_bytes = survey(job.cluster, triples)
        asked = None if queries is None else read_other(job, queries, frozenset, open_places=True).count
        chosen = settings_on(machines, resolve(arguments)) if executors or cores or memory else job.settings
        return Result(estimate(shape, key_bytes, asked, chosen, machines), job.store)
