"""The examples of CONTRIBUTING.md, followed as they are written."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tomli

import sparkrel
from sparkrel.config import Settings
from sparkrel.graph.holdout import Part
from sparkrel.inference.features import FEATURES
from sparkrel.inference.fitting import held_out_edges
from sparkrel.inference.scorer import collect_readings
from sparkrel.inference.trained import training_scorer
from sparkrel.pipeline.job import open_job
from sparkrel.pipeline.load import load_trained, open_run
from sparkrel.store.runs import find_run
from sparkrel.synthetic.people import true_facts
from tests.helpers import QUICK, frame, rows_of

GUIDE = (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text()
MODEL, FEATURE = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)


def test_a_model_from_another_package_trains_publishes_and_answers(spark, tmp_path, monkeypatch):
    (manifest,) = re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)
    ((group, entries),) = tomli.loads(manifest)["project"]["entry-points"].items()
    # What pip would install.
    (metadata := tmp_path / "site" / "symmetric-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: symmetric\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items()))
    (module := tmp_path / "site" / "symmetric.py").write_text(MODEL)
    monkeypatch.setattr(sys, "path", [str(module.parent), *sys.path])
    spark.sparkContext.addPyFile(str(module))

    store, query = tmp_path / "store", frame(spark, [("?", "bornIn", "Lyon")])
    sparkrel.run(frame(spark, true_facts(200)), store, model="symmetric", queries=query, settings=QUICK)
    matrices = np.reshape([row["factors"] for row in rows_of(store / "relation_factors")], (-1, 8, 8))
    np.testing.assert_allclose(matrices, matrices.swapaxes(1, 2), atol=1e-5)
    assert np.abs(matrices).max() > 0.01
    assert sparkrel.predict(store, query).count() == len(rows_of(store / "predictions")) == 10

    monkeypatch.undo()
    with pytest.raises(sparkrel.InputError, match="no model 'symmetric'"):
        sparkrel.predict(store, query)
    assert sparkrel.runs(store).count() == 1


def test_the_example_feature_gives_a_number_for_each_candidate(people, cluster):
    ((name, feature),) = eval(f"{{{FEATURE}}}", {"np": np}).items()
    with open_job(cluster.spark, people.store, Settings(), True) as job:
        trained = load_trained(job, open_run(job, find_run(job.store, None)))
        edges, count = held_out_edges(trained.graph, Part.REPORT)

        def read(scored):
            signals = scored.signals
            return feature(signals), FEATURES["degree"](signals) - FEATURES["own_degree"](signals)

        readings = collect_readings(training_scorer(trained, job.settings).run(edges, 2 * count, read))
    found, expected = map(np.concatenate, zip(*readings, strict=True))
    assert name not in FEATURES
    assert found.std() > 0
    np.testing.assert_array_equal(found, expected)
