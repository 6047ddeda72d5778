import numpy as np
import pytest

import sparkrel
from tests.helpers import MARKUP, frame


@pytest.fixture(scope="session")
def library(spark, tmp_path_factory):
    """Typed books with four tags each. Two are listed twice, and three have no type."""
    random, kinds = np.random.default_rng(0), ("Novel", "Poem", "Atlas")
    facts = [
        ("Novel", "rdfs:subClassOf", "Fiction"),
        ("Poem", "rdfs:subClassOf", "Fiction"),
        ("Fiction", "rdfs:subClassOf", "Book"),
    ]
    for n in range(45):
        facts += [(f"b{n}", "tag", f"{MARKUP}{tag}") for tag in random.choice(60, 4, replace=False)]
        facts += [(f"b{n}", "shelf", f"{kinds[n % 3]} shelf")] + [(f"b{n}", "rdf:type", kinds[n % 3])] * (n > 2)
    facts += [(f"{s} again", p, o) for s, p, o in facts if s in ("b3", "b5")]
    store = tmp_path_factory.mktemp("library")
    sparkrel.train(frame(spark, facts), store, rank=24)
    return store
