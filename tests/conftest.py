import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import settings

import sparkrel
from sparkrel.spark import session, tuning
from sparkrel.spark.transport import Cluster
from sparkrel.synthetic.people import true_facts, withhold
from tests.helpers import QUICK_PLANS, frame

# Java would otherwise spend over a third of its time on compiling Spark, and drop code that later tests need again.
LESS_COMPILING = (
    "-XX:MaxInlineLevel=5 -XX:InlineSmallCode=1000 -XX:ReservedCodeCacheSize=700m -XX:-UseCodeCacheFlushing "
    "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that the workers end together."""
    for item in items:
        if "spark" not in item.fixturenames and item.path.name != "test_processes.py":
            item.add_marker("quick")
    items.sort(key=lambda item: item.path.name != "test_processes.py")


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    folders = {key: str(tmp_path_factory.mktemp("spark")) for key in ("spark.sql.warehouse.dir", "spark.local.dir")}
    java = {"spark.driver.memory": "3g", "spark.driver.defaultJavaOptions": LESS_COMPILING}
    running = session.start(java | folders | QUICK_PLANS)
    yield running
    running.stop()


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public graphs are not beside the checkout")
    return folder


@pytest.fixture
def cluster(spark):
    with Cluster(spark) as scope:
        yield scope


@pytest.fixture(scope="session")
def people(spark, tmp_path_factory):
    """One default run on the demo graph, from a Delta table that is then deleted.

    A tenth of the people have lost their birthplace, besides the facts withheld at random.
    """
    folder = tmp_path_factory.mktemp("people")
    truth = true_facts()
    unborn = {subject for subject, predicate, _ in truth if predicate == "bornIn"}
    unborn = set(sorted(unborn)[::10])
    known = [fact for fact in withhold(truth)[0] if not (fact[1] == "bornIn" and fact[0] in unborn)]
    frame(spark, known + known[:50]).write.format("delta").save(str(folder / "source"))
    # With the plans of a large graph, which no other run here is large enough to get.
    with patch.object(tuning, "FEW_ROWS", 0):
        result = sparkrel.run(folder / "source", folder / "store", rank=32, run_id="first")
    shutil.rmtree(folder / "source")
    return SimpleNamespace(
        store=folder / "store", result=result, known=set(known), withheld=sorted(set(truth) - set(known)), unborn=unborn
    )
