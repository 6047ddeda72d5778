import numpy as np
import pyarrow as pa
import pytest

from sparkrel.inference import reasons
from sparkrel.inference.sentences import ENTITIES, Predicates, explain
from sparkrel.rules.ruleset import Rules

KEYS = ["DB843", "ACHE", "DOID:1", "DB674", '"esterase"', "[1, 5]"]
NAMES = ["Donepezil", None, "Alzheimer's disease", "Galantamine", None, None]
PREDICATES = Predicates.of(["treats", "http://ex.org/binds", "assoc", "bodyText"], {"assoc": "is associated with"}, 3)
# By head, body, constants, support and cases.
RULES = [
    (0, (2, 4, -1), (-1, -1), 212, 1480),
    (1, (5, 3, -1), (-1, -1), 7, 9),
    (0, (2, 3, 0), (-1, -1), 30, 60),
    (0, (2, -1, -1), (2, 1), 3, 4),
    (0, (6, 7, -1), (-1, -1), 8, 80),
    (0, (6, -1, -1), (2, 5), 8, 80),
]
PATH = "Donepezil binds ACHE, which is associated with Alzheimer's disease"


def explained(*rows):
    heads, bodies, constants, support, cases = map(np.array, zip(*RULES, strict=True))
    rules = Rules(heads, bodies, constants, support, (support / (cases + 5)).astype(np.float32))
    blank = dict.fromkeys(reasons.SCHEMA.names, -1) | {"known": False, "replaces_entity": False}
    batch = pa.RecordBatch.from_pylist([blank | row for row in rows], reasons.SCHEMA)
    ids = np.concatenate([batch[name].to_numpy() for name in ENTITIES])
    keys, names = (pa.array(texts).take(pa.array(ids, mask=ids < 0)) for texts in (KEYS, NAMES))
    return explain(batch, keys, names, rules, PREDICATES).to_pylist()


FOR_OBJECT, FOR_SUBJECT = {"entity": 0, "slice": 0, "answer": 2}, {"entity": 2, "slice": 1, "answer": 0}


@pytest.mark.parametrize(
    ("row", "text", "rule"),
    [
        (
            FOR_OBJECT | {"rule_0": 0, "first_stop_0": 1},
            f"{PATH} (held in 212 of 1,480 such cases)",
            "treats(?x, ?y) ← http://ex.org/binds(?x, ?a), assoc(?a, ?y)",
        ),
        (
            FOR_SUBJECT | {"rule_0": 1, "first_stop_0": 1},
            f"{PATH} (held in 7 of 9 such cases)",
            "treats(?x, ?y) ← assoc(?a, ?y), http://ex.org/binds(?x, ?a)",
        ),
        (
            FOR_OBJECT | {"rule_0": 2, "first_stop_0": 1, "second_stop_0": 3},
            "Donepezil binds ACHE, and Galantamine binds ACHE, and Galantamine treats Alzheimer's disease "
            "(held in 30 of 60 such cases)",
            "treats(?x, ?y) ← http://ex.org/binds(?x, ?a), http://ex.org/binds(?b, ?a), treats(?b, ?y)",
        ),
        *(
            (
                end | {"rule_0": 3, "first_stop_0": 1},
                "Donepezil binds ACHE (held in 3 of 4 such cases)",
                "treats(?x, DOID:1) ← http://ex.org/binds(?x, ACHE)",
            )
            for end in (FOR_OBJECT, FOR_SUBJECT)
        ),
        (
            FOR_OBJECT | {"rule_0": 4, "first_stop_0": 4},
            'Donepezil has "esterase" in its body text, and Alzheimer\'s disease has "esterase" in its body text '
            "(held in 8 of 80 such cases)",
            "treats(?x, ?y) ← bodyText(?x, ?a), bodyText(?y, ?a)",
        ),
        (
            FOR_OBJECT | {"rule_0": 5, "first_stop_0": 5},
            "Donepezil has its body text in [1, 5] (held in 8 of 80 such cases)",
            "treats(?x, DOID:1) ← bodyText(?x, [1, 5])",
        ),
        *(
            (
                row | {"first_stop_0": 3},
                "Donepezil resembles Galantamine, and Galantamine treats Alzheimer's disease",
                "DB843 resembles DB674, and treats(DB674, DOID:1) is known",
            )
            for row in (FOR_OBJECT | {"replaces_entity": True}, FOR_SUBJECT)
        ),
    ],
)
def test_a_reason_reads_from_subject_to_object_in_names(row, text, rule):
    ((reason,),) = explained(row)
    assert (reason["text"], reason["rule"]) == (text, rule)


def test_each_row_gets_its_own_reasons_with_their_facts_in_keys():
    two = FOR_OBJECT | {"rule_0": 0, "first_stop_0": 1, "rule_1": 3, "first_stop_1": 1}
    none, (path, constant), (example,) = explained(FOR_SUBJECT, two, FOR_SUBJECT | {"first_stop_0": 3})
    binds, associated = ("DB843", "http://ex.org/binds", "ACHE"), ("ACHE", "assoc", "DOID:1")
    facts = [[tuple(fact.values()) for fact in reason["facts"]] for reason in (path, constant, example)]
    assert (none, facts) == ([], [[binds, associated], [binds], [("DB674", "treats", "DOID:1")]])
    assert (path["confidence"], example["confidence"]) == (pytest.approx(212 / 1485), None)
    assert explained(FOR_SUBJECT) == [[]]


def test_predicates_read_as_verbs_unless_their_keys_end_alike():
    keys = ["/film/genre", "/music/genre", "ex:bornIn", "_has_part", "hasDNA", "status", "livesIn", "///", "ex:age"]
    assert Predicates.of(keys, {}, 8).phrases == [
        *keys[:2],
        "is born in",
        "has part",
        "has DNA",
        "has status",
        "lives in",
        "///",
        "age",
    ]
