"""`train` and `publish` as lists of stages. Each stage has a file here, and takes and gives typed values."""

from dataclasses import replace

from sparkrel.config import Settings
from sparkrel.errors import InputError
from sparkrel.inference.trained import Trained
from sparkrel.pipeline.encode import encode_graph
from sparkrel.pipeline.evaluate import measure_held_out, measure_test
from sparkrel.pipeline.gate import gate_error, pass_gate
from sparkrel.pipeline.history import History, recording_failure
from sparkrel.pipeline.job import Job
from sparkrel.pipeline.load import load_trained, open_run
from sparkrel.pipeline.predict import answer_requests
from sparkrel.pipeline.publish import Publication, PublishOptions, give_way, replace_tables
from sparkrel.pipeline.ranker import fit_ranker
from sparkrel.pipeline.read import Sources, read_inputs, read_requests
from sparkrel.pipeline.reviews import learn_from_reviews
from sparkrel.pipeline.rules import mine_rules
from sparkrel.pipeline.save import finish_run, save_missing_lookups, save_run
from sparkrel.pipeline.train import fit_factors
from sparkrel.sources.reader import Source
from sparkrel.store.results import Superseded, next_turn, publication_order
from sparkrel.store.retention import prune, store_settings
from sparkrel.store.runs import Run, all_runs, find_run, published_run
from sparkrel.store.tables import PUBLISHED


def train_run(
    job: Job, sources: Sources, run_id: str, resumable: bool, to_publish: bool = False
) -> tuple[Run, Trained | None]:
    """The run, and its model unless an earlier attempt had already finished it."""
    history = History.of(job.store, run_id)
    inputs = read_inputs(job, sources, history.pinned_version(to_publish))
    if finished := history.finished_attempt(job.settings, inputs):
        return measure_test(job, finished, None, inputs.test), None
    encoded = encode_graph(job, inputs, history)
    run = history.begin(job, inputs, encoded.details, resumable)
    with recording_failure(job, run):
        run, trained = fit_factors(job, run, encoded.graph, history, resumable)
        scorer = mine_rules(job, trained, run.details.entities)
        scorer = fit_ranker(job, scorer, trained.graph)
        feedback = learn_from_reviews(job, scorer, trained, inputs)
        trained, metrics = measure_held_out(job, scorer, trained)
        trained = trained.with_model(feedback=feedback)
        run = save_run(job, run, trained, metrics, inputs, resumable)
    return measure_test(job, finish_run(job, run), trained, inputs.test), trained


def publish_run(job: Job, run: Run, options: PublishOptions, trained: Trained | None = None) -> Run:
    job.store.require_ours(*PUBLISHED)
    given, job = job.settings, job.following(run)
    requests = read_requests(job, run, options.queries, options.exclude, options.candidates)
    try:
        turn = next_turn(job.store, run, options.force)
        trained = trained or save_missing_lookups(job, run, load_trained(job, open_run(job, run)))
        runs = all_runs(job.store)
        retention = store_settings(job.store, runs, given, None if run.status == "published" else run)
        # A run that users go back to is not to be judged by the one that they withdraw.
        if run.status != "published" or not options.going_back:
            run = pass_gate(job, run, trained, published_run(job.store, runs), options.force)
        answers = answer_requests(job, trained, requests)
        run = replace_tables(job, run, trained, answers, Publication(options, requests, turn, retention, runs))
    except Superseded as newer:
        return give_way(job, run, newer)
    with job.stage("prune"):
        prune(job.store, retention, always_vacuum=False)
    return run


def train_and_publish(job: Job, sources: Sources, run_id: str, resumable: bool) -> Run:
    """Repeating a run that has ended changes nothing, and ends the same way."""
    job.store.require_ours(*PUBLISHED)
    run, trained = train_run(job, sources, run_id, resumable, to_publish=True)
    if run.status == "trained":
        return publish_run(job, run, PublishOptions(), trained)
    if (outcome := run.details.outcome or run.status) == "rejected":
        raise gate_error(run)
    if outcome in ("running", "failed", "trained"):
        raise InputError(f"Run {run.run_id!r} was pruned before it was published. Give this run another --run-id.")
    return run


def roll_back(job: Job, wanted: str | None, exclude: Source | None, candidates: Source | None) -> Run:
    """Publishes a run as it was last published: by default the one before the current."""
    if not (earlier := [wanted] if wanted else publication_order(job.store, all_runs(job.store))[:-1]):
        raise InputError(
            f"The store {job.store} keeps no earlier published run to go back to. `sparkrel runs` lists what it has."
        )
    run = find_run(job.store, earlier[-1])
    as_published = (run.details.publication or Settings()).model_dump(exclude={"store"}, exclude_unset=True)
    job = replace(job, settings=Settings().changed(as_published).changed(job.settings.given()))
    return publish_run(job, run, PublishOptions(None, exclude, candidates, force=True, going_back=True))
