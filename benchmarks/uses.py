"""Duplicates, taxonomy, classification, fold-in and joined queries on public graphs, through the Python API."""

import gzip
import random
import shutil
import sys
import tempfile
import zlib
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import auc, precision_recall_curve

import sparkrel
from benchmarks.common import DATA, Targets, read_tsv, show
from benchmarks.meter import GIB, Meter
from sparkrel.spark import session
from sparkrel.synthetic.people import save
from sparkrel.synthetic.planted import PREDICATE

FREEBASE = DATA / "fb15k-237"
PATH_SHAPES = 20


def cora(folder, check):
    """No true pair is in the graph. A labelled pair that `resolve` doesn't list scores 0."""
    sparkrel.train(DATA / "cora-er" / "all.tsv.gz", folder)
    pairs = sparkrel.resolve(folder, top_k=200, settings={"analysis": {"duplicate_score": 0, "duplicate_margin": 0}})
    rows = {(row.entity, row.duplicate): row for row in pairs.collect()}
    labelled = [
        (*pair, name == "same")
        for name in ("same", "different")
        for pair in read_tsv(DATA / "cora-er" / f"{name}.tsv.gz")
    ]
    for kind, target in (("bib", 0.991), ("author", 0.997), ("venue", 0.810)):
        judged = {tuple(sorted((s, o))): same for s, p, o, same in labelled if p == f"same{kind}" and s != o}
        for column in ("score", "probability"):
            values = [rows[pair][column] if pair in rows else 0 for pair in judged]
            precision, recall, _ = precision_recall_curve(list(judged.values()), values)
            check(
                f"Cora, same{kind}: AUC-PR by {column}",
                auc(recall, precision),
                least=target if column == "score" else None,
            )


def iimb(folder, check):
    """The pairs listed with defaults: all of them, and only those that an alignment of the two graphs could hold."""
    sparkrel.train(DATA / "iimb" / "00*.nt.gz", folder)
    truth = {tuple(sorted((s, o))) for s, _, o in read_tsv(DATA / "iimb" / "same-000-001.tsv.gz")}
    found = {(row.entity, row.duplicate) for row in sparkrel.resolve(folder).collect()}
    # The truth says nothing of pairs within one graph. The second one's individuals are all named item...
    across = {pair for pair in found if sum("/item" in key for key in pair) == 1}
    for name, pairs in (("all pairs", found), ("pairs across the graphs", across)):
        check(f"IIMB 000 and 001, {name}: F1", 2 * len(pairs & truth) / (len(pairs) + len(truth)), least=0.95)


def shop(folder, check):
    """Sixty customers are there twice, the second time with a b after the key."""
    sparkrel.train(DATA.parent / "cases" / "shop" / "graph.parquet", folder)
    rows = sparkrel.resolve(folder).collect()
    true = sum(row.duplicate == f"{row.entity}b" for row in rows)
    check(f"shop, {true} true of {len(rows)} pairs: F1", 2 * true / (len(rows) + 60), least=0.75)


def no_duplicates(folder, check):
    """A generated graph of 20,000 entities, many of them thinly described."""
    sparkrel.generate(folder / "graph", size=80_000, nodes=20_000)
    sparkrel.train(folder / "graph", folder / "store")
    check("generated graph with no duplicates: pairs", sparkrel.resolve(folder / "store").count(), most=19)


def taxonomy(folder, check):
    """Each class gets the F-measure of its best cluster at any level, and weighs as its size (Zhao and Karypis)."""
    with gzip.open(DATA / "iimb" / "000.nt.gz", "rt", encoding="utf-8") as lines:
        untyped = "".join(line for line in lines if "IIMBDATA" in line.split()[0] and "#type>" not in line)
    (folder / "untyped.nt").write_text(untyped, encoding="utf-8")
    sparkrel.train(folder / "untyped.nt", folder)
    clusters, classes = defaultdict(set), defaultdict(lambda: defaultdict(set))
    for row in sparkrel.taxonomy(folder).collect():
        clusters[row.cluster].add(row.entity.split("IIMBDATA/")[1])
    parents = {s: o for s, _, o in read_tsv(DATA / "iimb" / "subclass.tsv.gz")}
    for entity, _, name in read_tsv(DATA / "iimb" / "types.tsv.gz"):
        line = [name]
        while line[0] in parents:
            line.insert(0, parents[line[0]])
        for level, ancestor in enumerate(line, 1):
            classes[level][ancestor].add(entity)
    for level, members in sorted(classes.items()):
        best = [
            max(2 * len(true & some) / (len(true) + len(some)) for some in clusters.values())
            for true in members.values()
        ]
        figure = np.average(best, weights=list(map(len, members.values())))
        check(f"IIMB taxonomy, level {level}, {len(members)} classes: F", figure, least=0.95 if level == 1 else None)


def aifb(folder, check):
    """The 140 training labels are triples of the graph."""
    (folder / "input").mkdir()
    for name in ("aifb.nt.gz", "aifb-labels-train.tsv.gz"):
        shutil.copy(DATA / "rdf-samples" / name, folder / "input")
    sparkrel.train(folder / "input", folder)
    test = read_tsv(DATA / "rdf-samples" / "aifb-labels-test.tsv.gz")
    best = {
        row.entity: row.label for row in sparkrel.classify(folder, predicates=test[0][1]).where("rank = 1").collect()
    }
    check("AIFB: accuracy", np.mean([best.get(s) == o for s, _, o in test]), least=0.9)


def freebase(folder, check):
    train, valid, test = (read_tsv(FREEBASE / f"{name}.tsv.gz") for name in ("train", "valid", "test"))
    sparkrel.train(FREEBASE / "train.tsv.gz", folder / "full", valid=FREEBASE / "valid.tsv.gz")
    fold_in(folder, check, train, valid, test)
    two_hops(folder / "full", check, train + valid, test)


def fold_in(folder, check, train, valid, test):
    """A twentieth of the entities, by checksum, with their test triples' queries about them."""
    new = {key for s, _, o in train for key in (s, o) if zlib.crc32(key.encode()) % 20 == 0}

    def part(name, triples, late):
        return save([fact for fact in triples if late == bool(new & {fact[0], fact[2]})], folder / f"{name}.tsv")

    sparkrel.train(part("early", train, False), folder / "early", valid=part("valid", valid, False))
    asked = [(fact, place) for fact in test for place in (0, 2) if fact[2 - place] in new]
    queries = save({(*fact[:place], "?", *fact[place + 1 :]) for fact, place in asked}, folder / "queries.tsv")
    true = set(valid + test)

    def mrr(rows):
        lists = defaultdict(list)
        for row in rows.where("flag IS NULL").orderBy("rank").collect():
            place = 0 if row.predicted == "subject" else 2
            lists[place, row.predicate, row[2 - place]].append(tuple(row[:3]))
        listed = (
            [some for some in lists[place, fact[1], fact[2 - place]] if some == fact or some not in true]
            for fact, place in asked
        )
        return np.mean(
            [1 / (some.index(fact) + 1) if fact in some else 0 for (fact, _), some in zip(asked, listed, strict=True)]
        )

    folded = mrr(sparkrel.fold_in(folder / "early", part("late", train, True), queries=queries, top_k=64))
    full = mrr(sparkrel.predict(folder / "full", queries, top_k=64))
    check(f"fold-in of {len(new)} entities: MRR {folded:.3f} over {full:.3f}", folded / full, least=0.9)


def two_hops(store, check, known, test):
    """Path shapes are drawn as paths through a test triple are. Each (x, z) that needs a test triple is ranked.

    Ranks are among the answers for that x, without other true ones. The baseline ranks by frequency as q's object.
    """
    before, after, onward = defaultdict(set), defaultdict(set), defaultdict(set)
    for index, triples in ((before, known), (after, known + test)):
        for s, p, o in triples:
            index[s, p].add(o)
            onward[s].add(p)
    draw, ours, baseline = random.Random(0), [], []
    shapes = dict.fromkeys((p, draw.choice(sorted(onward[o]))) for _, p, o in draw.sample(test, 200) if onward[o])
    show("p", "q", "objects of q", "subjects judged", "MRR", "baseline's")
    for p, q in list(shapes)[:PATH_SHAPES]:
        found = defaultdict(list)
        answers = sparkrel.query(store, f"SELECT ?x ?z {{ ?x <{p}> ?y . ?y <{q}> ?z }}").select("x", "z")
        for x, z in answers.toPandas().itertuples(index=False):
            found[x].append(z)
        frequent, reciprocals = [z for z, _ in Counter(o for _, r, o in known if r == q).most_common()], []
        for x in sorted({s for s, r, _ in known + test if r == p}):
            easy, true = ({z for y in index[x, p] for z in index[y, q]} for index in (before, after))
            if true - easy:
                reciprocals.append([_mrr(ranking, true - easy, true) for ranking in (found[x], frequent)])
        if reciprocals:
            for figures, figure in zip((ours, baseline), np.mean(reciprocals, axis=0), strict=True):
                figures.append(figure)
            show(p, q, len(frequent), len(reciprocals), ours[-1], baseline[-1])
    check(
        f"two hops, {len(ours)} shapes: MRR {np.mean(ours):.3f} over {np.mean(baseline):.3f}",
        np.mean(ours) / np.mean(baseline),
        least=2,
    )


def _mrr(ranking, wanted, true):
    false_above = np.cumsum([z not in true for z in ranking])
    return sum(1 / (1 + above) for z, above in zip(ranking, false_above, strict=True) if z in wanted) / len(wanted)


def million(folder, check):
    """On 1M typed entities and 4M triples, at rank 32."""
    sparkrel.generate(folder / "graph", size=4_000_000, nodes=1_000_000)
    sparkrel.train(
        folder / "graph", folder / "store", rank=32, iterations=3, settings={"ontology.type": f"{PREDICATE}0"}
    )
    for verb in (sparkrel.similar, sparkrel.resolve, sparkrel.classify, sparkrel.taxonomy):
        with Meter(session.start()) as meter:
            rows = verb(folder / "store", output=folder / verb.__name__).count()
        name, seconds = f"{verb.__name__}, {rows:,} rows", sum(stage["seconds"] for stage in meter.stages.values())
        check(f"{name}, driver's Python at {meter.peak('driver') / GIB:.2f} GiB: minutes", seconds / 60, most=10)


if __name__ == "__main__":
    targets = Targets()
    for task in (shop, no_duplicates, iimb, cora, taxonomy, aifb, freebase, million):
        if task.__name__ in (sys.argv[1:] or [task.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                task(Path(scratch), targets)
    sys.exit(targets.missed)
