"""Every model beside the papers' figures, through the Python API. `benchmarks.peers family` has their speed."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.stats import spearmanr
from sklearn.metrics import adjusted_rand_score

import sparkrel
from benchmarks.common import DATA, Targets, read_delta, read_tsv, show
from benchmarks.planted_classes import planted_classes
from sparkrel.evaluation.protocols import FOLDS, cell_folds, precision_recall_areas
from sparkrel.numeric.arrays import unit, windows
from sparkrel.spark import session
from sparkrel.spark.transport import Cluster
from sparkrel.store.models import load_model
from sparkrel.store.runs import find_run
from sparkrel.store.tables import Store
from sparkrel.synthetic.people import save

FACTORS_ALONE = {"ranker.enabled": False, "holdout.share": 0}
# RESCAL's published figure, and the target for our best model.
TENSORS = {"kinships": (0.95, 0.96), "umls": (0.98, 0.98), "nations": (0.84, 0.84)}
# Rank, iterations and ridge, chosen on other folds. The second ridge is for Nations, whose 14 entities cap the rank.
CHOSEN = {
    "rescal": (100, 10, 5, 10),
    "logistic": (64, 12, 6, 24),
    "nonnegative": (40, 15, None, 5),
    "lfm": (40, 15, None, None),
    "weighted": (100, 4, None, None),
    "blockmodel": (32, 14, None, None),
}


def figures(rows):
    return {row.metric: row.value for row in rows.where("scorer = 'latent'").collect()}


def factors(store):
    table = read_delta(store / "run_entities", "key, factors", "ORDER BY id").to_pydict()
    return table["key"], np.array(table["factors"])


def cells(folder, check):
    show("tensor", "model", "AUC-PR", "normalized")
    for name, (published, target) in TENSORS.items():
        source, unknown, areas = (
            DATA / name / "all.tsv.gz",
            DATA / name / "unknown.tsv.gz" if name == "nations" else None,
            {},
        )
        for model, (rank, iterations, *ridges) in CHOSEN.items():
            rank, ridge, store = min(rank, 14 if unknown else rank), ridges[bool(unknown)], folder / f"{name}-{model}"
            settings = FACTORS_ALONE | {"model.entity_ridge": ridge, "model.relation_ridge": ridge}
            sparkrel.train(source, store, model=model, rank=rank, iterations=iterations, settings=settings)
            found = figures(sparkrel.evaluate(store, protocol="cells", unknown=unknown))
            areas[model] = found["auc_pr"], found["auc_pr_normalized"]
            show(name, model, *areas[model])
            if model == "rescal":
                show(name, "PyPI rescal", *(peer := peer_areas(source, unknown, factors(store)[0], rank, ridge)))
        check(f"{name}: rescal less its peer", max(areas["rescal"]) - max(peer), least=-0.005)
        check(f"{name}: best model (RESCAL's published: {published})", np.max(list(areas.values())), least=target)


def peer_areas(source, unknown, keys, rank, ridge):
    """On the same folds, with the same rank and ridge, from its own start and to its own convergence."""
    vars(np)["float"] = float
    from rescal import rescal_als

    triples, ids = read_tsv(source), {key: number for number, key in enumerate(keys)}
    predicates = sorted({p for _, p, _ in triples})
    truth = np.zeros((len(predicates), len(ids), len(ids)), bool)
    folds, areas = cell_folds(truth.shape, 0), []
    for tensor, listed, value in ((truth, triples, True), (folds, read_tsv(unknown) if unknown else [], -1)):
        for s, p, o in listed:
            tensor[predicates.index(p), ids[s], ids[o]] = value
    for fold in range(FOLDS):
        slices = [sparse.csr_matrix(known.astype(float)) for known in truth & (folds != fold)]
        a, r, *_ = rescal_als(
            slices, rank, init="nvecs" if rank < len(ids) else "random", conv=1e-3, lambda_A=ridge, lambda_R=ridge
        )
        areas.append(precision_recall_areas(truth, a @ np.array(r) @ a.T, folds == fold))
    return np.mean(areas, axis=0).tolist()


def svo(folder, check):
    """The 250,000 triples of the source's test file train, and the 50,000 of its validation file test."""
    train, test = (DATA / "svo" / f"{name}.tsv.gz" for name in ("test", "valid"))
    sparkrel.train(train, folder, model="lfm", iterations=14, settings=FACTORS_ALONE)
    ours, theirs = (
        figures(sparkrel.evaluate(folder, test, protocol="predicates")),
        bigram(read_tsv(train), read_tsv(test)),
    )
    check(f"median rank (bigram: {theirs[0]:.0f})", ours["median_rank"])
    check("mean rank, against the bigram's", ours["mean_rank"], most=round(theirs[1], 1))
    for percent, share in zip((5, 20), theirs[2:], strict=True):
        check(
            f"share in the top {percent}%, against the bigram's", ours[f"top_{percent}_percent"], least=round(share, 4)
        )

    with Cluster(session.start()) as cluster:
        store = Store.at(cluster.spark, folder)
        graph, stored = load_model(cluster, store, find_run(store, None))
    model = stored.factorization
    verbs = {name.strip("_").removesuffix("_VB"): p for p, name in enumerate(graph.shape.names)}
    vectors, weights = model.unpack(stored.relations[0])
    check(
        f"relation parameters, against {model.predicates * model.rank**2:,} for full matrices",
        vectors.size + weights.nnz,
    )
    pairs = [pair for pair in read_tsv(DATA / "yp130" / "pairs.tsv.gz") if pair[0] in verbs and pair[1] in verbs]
    rows = factors(folder)[1].astype(np.float32)
    ends = np.random.default_rng(0).integers(1000, size=(2, 4000))
    profiles = model.pair_scores(stored.relations, *rows[ends])
    profiles = unit((profiles - profiles.mean(axis=0) - profiles.mean(axis=1, keepdims=True) + profiles.mean()).T)
    cosines = [profiles[verbs[one]] @ profiles[verbs[other]] for one, other, _ in pairs]
    check(
        f"Spearman's ρ with the people's ratings of {len(pairs)} verb pairs",
        spearmanr(cosines, [float(pair[2]) for pair in pairs])[0],
    )


def bigram(train, test):
    """P(verb | subject) and P(verb | object), each smoothed toward P(verb). Each figure is the best of all settings."""
    train, test = sorted(set(train)), sorted(set(test))
    verbs = {verb: n for n, verb in enumerate(sorted({p for _, p, _ in train}))}
    nouns = {noun: n for n, noun in enumerate(sorted({key for s, _, o in train + test for key in (s, o)}))}
    train, test = (np.array([(nouns[s], verbs.get(p, -1), nouns[o]) for s, p, o in some]) for some in (train, test))
    prior = (np.bincount(train[:, 1]) / len(train)).astype(np.float32)
    tables = [
        sparse.csr_array((np.ones(len(train), np.float32), train.T[[end, 1]]), (len(nouns), len(verbs)))
        for end in (0, 2)
    ]
    ranks = {}
    for window in windows(len(test), 250):
        some = test[window]
        counts = [table[some[:, end]].toarray() for table, end in zip(tables, (0, 2), strict=True)]
        for weight in (30, 100, 300):
            left, right = ((count + weight * prior) / (count.sum(axis=1, keepdims=True) + weight) for count in counts)
            for way, scores in enumerate((left * right / prior, left + right)):
                true = np.take_along_axis(scores, some[:, 1:2], axis=1)
                found = (scores > true).sum(axis=1) + ((scores == true).sum(axis=1) + 1) / 2
                ranks.setdefault((weight, way), []).extend(np.where(some[:, 1] < 0, len(verbs), found))
    ranks = np.array(list(ranks.values()))
    shares = ((ranks <= share * len(verbs)).mean(axis=1).max() for share in (0.05, 0.2))
    return np.median(ranks, axis=1).min(), ranks.mean(axis=1).min(), *shares


def classes(folder, check):
    triples, truth = planted_classes(5_000, 10, seed=7)
    source = save(triples.astype(str), folder / "planted.tsv")
    sparkrel.train(source, folder / "planted", model="blockmodel", settings=FACTORS_ALONE)
    keys, rows = factors(folder / "planted")
    found = rows.argmax(axis=1)
    check(
        f"10 planted classes, {len(set(found))} found: adjusted Rand",
        adjusted_rand_score(truth[list(map(int, keys))], found),
        least=0.95,
    )
    sparkrel.train(DATA / "kinships" / "all.tsv.gz", folder / "kinships", model="blockmodel", settings=FACTORS_ALONE)
    keys, rows = factors(folder / "kinships")
    sections, found = {s: o for s, _, o in read_tsv(DATA / "kinships" / "sections.tsv.gz")}, rows.argmax(axis=1)
    purest = [max(Counter(sections[key] for key in np.array(keys)[found == some]).values()) for some in set(found)]
    check(f"Kinships, {len(purest)} classes: purity by section", sum(purest) / len(keys), least=0.9)


if __name__ == "__main__":
    targets = Targets()
    for task in (cells, svo, classes):
        if task.__name__ in (sys.argv[1:] or [task.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                task(Path(scratch), targets)
    sys.exit(targets.missed)
