import numpy as np
import pytest

import sparkrel
from sparkrel.models import MODELS
from sparkrel.pipeline import train as training
from sparkrel.synthetic.people import true_facts, withhold
from tests.helpers import figures, frame, rows_of, triple

KNOWN, WITHHELD = withhold(true_facts(300))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_resumes_publishes_predicts_scores_evaluates_and_starts_warm(spark, tmp_path, monkeypatch, name):
    settings = {
        "model.name": name,
        "model.rank": 16,
        "model.max_iterations": 10,
        "ranker.enabled": False,
        "gate.enabled": False,
    }
    settings |= {"predict.max_queries": 100, "store.checkpoint_seconds": 0}
    first, losses, checkpointer = frame(spark, KNOWN[20:]), [], training.checkpointer

    def crashing(job, run):
        """Saves the first iteration alone, and fails at the next better one."""

        def save(state, history):
            if len(history) > 1:
                losses.extend(step.loss for step in history)
                raise OSError("out of power")
            checkpointer(job, run)(state, history)

        return save

    monkeypatch.setattr(training, "checkpointer", crashing)
    with pytest.raises(OSError, match="out of power"):
        sparkrel.run(first, tmp_path, run_id="one", settings=settings)
    resumed = []
    monkeypatch.setattr(training, "checkpointer", lambda *_: lambda _, history: resumed.append(list(history)))
    sparkrel.run(first, tmp_path, run_id="one", settings=settings)
    assert [step.loss for step in resumed[0]] == pytest.approx(losses, rel=1e-5)

    factors = {row["entity"]: np.array(row["factors"]) for row in rows_of(tmp_path / "entity_factors")}
    matrices = {
        (row["predicate"], row["predicted"]): np.reshape(row["factors"], (16, 16))
        for row in rows_of(tmp_path / "relation_factors")
    }
    asked = sparkrel.predict(tmp_path, frame(spark, [("?", "bornIn", "Lyon")])).collect()
    rated = sparkrel.score(tmp_path, frame(spark, [triple(asked[0])])).collect()
    for row in (*rows_of(tmp_path / "predictions"), *asked, *rated):
        own = row["object" if row["predicted"] == "subject" else "subject"]
        expected = factors[own] @ matrices[row["predicate"], row["predicted"]] @ factors[row[row["predicted"]]]
        assert row["latent_score"] == pytest.approx(expected, abs=1e-3)
    found = figures(sparkrel.evaluate(tmp_path, frame(spark, WITHHELD), protocol="predicates"))
    assert found["latent", "mean_rank"] < 0.9 * found["baseline", "mean_rank"]

    warm = sparkrel.train(frame(spark, [*KNOWN, ("Lyon", "twinOf", "Leeds")]), tmp_path, settings=settings).summary
    assert warm["warm_start"] == "one"
    assert warm["iterations"] <= 4
    assert warm["metrics"]["valid"]["latent"]["hits@10"] > 0.1
