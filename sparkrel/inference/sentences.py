"""Writes reasons out: each as a sentence with names, as a rule, and as the facts that it rests on."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkrel.inference.reasons import EXAMPLE, RULES, STOPS
from sparkrel.numeric.arrays import Array, starts_of
from sparkrel.rules.ruleset import MAX_LENGTH, Rules

# The columns of a row that hold an entity's id.
ENTITIES = ("entity", "answer", *STOPS)
FACT = pa.struct(dict.fromkeys(("subject", "predicate", "object"), pa.string()))
REASON = pa.struct({"text": pa.string(), "rule": pa.string(), "confidence": pa.float64(), "facts": pa.list_(FACT)})
# How a rule writes a predicate with its subject and object.
FORMULA, PROSE = "{0}({1}, {2})", "{1} {0} {2}"


class Predicates(NamedTuple):
    keys: Sequence[str]
    phrases: Sequence[str]
    """As they read between a subject and an object."""
    links: int
    """Those from here on lead to attributes."""

    @classmethod
    def of(cls, keys: Sequence[str], names: Mapping[str, str], links: int) -> "Predicates":
        """One that has no name goes by the words at the end of its key, unless another's key ends alike."""
        ends = {key: _words(re.split(r"[/#:]", key.rstrip("/#:"))[-1]) for key in keys}
        uses = Counter(ends.values())
        plain = {key: words for key, words in ends.items() if words and uses[words] == 1}
        verbs = {key: _with_verb(words) for key, words in plain.items()}
        phrases = [names.get(key) or (verbs if p < links else plain).get(key, key) for p, key in enumerate(keys)]
        return cls(keys, phrases, links)


class Chains(NamedTuple):
    """A row for each reason. Its entities are places in the columns of ENTITIES, laid end to end."""

    rows: Array
    rules: Array
    """-1 for an example."""
    steps: Array
    stops: Array
    """From the chain's start to its end, so one more than the steps."""
    other_ends: Array
    """The end of the row that the chain doesn't start at."""


def explain(rows: pa.RecordBatch, keys: pa.Array, names: pa.Array, rules: Rules, predicates: Predicates) -> pa.Array:
    """Each row's list of REASON. `keys` and `names` have the columns of ENTITIES, end to end."""
    chains, names = _chains(rows, rules), pc.coalesce(names, keys)
    chain, step = np.nonzero(chains.steps >= 0)
    slices, starts = chains.steps[chain, step], starts_of((chains.steps >= 0).sum(axis=1))
    subjects, objects = (chains.stops[chain, step + ((slices & 1) ^ side)] for side in (0, 1))
    facts = [keys.take(subjects), pa.array(predicates.keys, pa.string()).take(slices >> 1), keys.take(objects)]

    # A sentence runs from the row's subject to its object, whichever of the two was asked for.
    backward = _numbers(rows, "slice")[chains.rows[chain]] & 1
    order = np.where(backward, starts[chain + 1] - 1 - step, starts[chain] + step)
    clauses = _clauses(names, subjects[order], slices[order] >> 1, objects[order], step == 0, predicates)
    sentences = pc.binary_join(_lists(starts, clauses), "")

    is_example, other, example = chains.rules < 0, chains.other_ends, chains.stops[:, 1]
    subject, predicate, target = (column.take(starts[:-1]) for column in facts)
    cited = _joined(
        keys.take(other), " resembles ", keys.take(example), ", and ", predicate, "(", subject, ", ", target
    )
    resembles = _joined(names.take(other), " resembles ", names.take(example), ", and ", sentences)

    ruled = np.flatnonzero(~is_example)
    numbers, firsts, which = np.unique(chains.rules[ruled], return_index=True, return_inverse=True)
    some, places = rules.take(numbers), np.zeros(len(is_example), np.int64)
    places[ruled] = which
    places = pa.array(places, mask=is_example)
    written = write_rules(some, predicates.keys, *(keys.take(end[ruled[firsts]]) for end in (other, example)))
    held = [f" (held in {n:,} of {cases:,} such cases)" for n, cases in zip(some.support, some.cases, strict=True)]
    reasons = [
        pc.coalesce(_joined(sentences, pa.array(held, pa.string()).take(places)), resembles),
        pc.coalesce(written.take(places), _joined(cited, ") is known")),
        pa.array(some.confidence, pa.float64()).take(places),
        _lists(starts, pa.StructArray.from_arrays(facts, fields=list(FACT))),
    ]
    counts = np.bincount(chains.rows, minlength=len(rows))
    return _lists(starts_of(counts), pa.StructArray.from_arrays(reasons, fields=list(REASON)))


def write_rules(
    rules: Rules, predicates: Sequence[str], heads: pa.Array, bodies: pa.Array, form: str = FORMULA
) -> pa.Array:
    """Such as citizenOf(?x, ?y) ← bornIn(?x, ?a), partOf(?a, ?y). The arrays have the keys of their constants."""

    def atom(k: int, start: str, end: str) -> str:
        return form.format(predicates[k >> 1], *((end, start) if k & 1 else (start, end)))

    def write(head: int, steps: list[int], constant: int, head_key: str, body_key: str) -> str:
        if constant >= 0:
            return f"{atom(head, '?x', head_key)} ← {atom(steps[0], '?x', body_key)}"
        # The head always reads predicate(?x, ?y), so the path of a rule for subjects starts at ?y.
        steps, (start, end) = [k for k in steps if k >= 0], ("?y", "?x") if head & 1 else ("?x", "?y")
        stops = pairwise((start, *("?a", "?b")[: len(steps) - 1], end))
        return f"{atom(head, start, end)} ← " + ", ".join(atom(k, *ends) for k, ends in zip(steps, stops, strict=True))

    columns = rules.heads, rules.bodies, rules.constants[:, 0], heads, bodies
    return pa.array(map(write, *(column.tolist() for column in columns)), pa.string())


def _chains(rows: pa.RecordBatch, rules: Rules) -> Chains:
    count, slices = len(rows), _numbers(rows, "slice")
    cited = np.column_stack([_numbers(rows, name) for name in RULES])
    ids = np.concatenate([_numbers(rows, name) for name in ENTITIES])
    present = cited >= 0
    present[:, 0] |= _numbers(rows, EXAMPLE) >= 0
    row, slot = np.nonzero(present)
    rule, from_answer = cited[row, slot], rows["replaces_entity"].fill_null(False).to_numpy(False)[row]
    steps = np.full((len(row), MAX_LENGTH), -1)
    steps[:, 0] = slices[row] ^ from_answer
    ruled = rule >= 0
    steps[ruled], from_answer[ruled] = rules.bodies[rule[ruled]], rules.heads[rule[ruled]] != slices[row[ruled]]
    answer, first = count + row, (2 + 2 * slot) * count + row
    # Where a step has no stop, it ends at the answer.
    stops = [np.where(ids[stop] >= 0, stop, answer) for stop in (first, first + count)]
    start, other = row + count * from_answer, row + count * ~from_answer
    return Chains(row, rule, steps, np.column_stack((start, *stops, answer)), other)


def _clauses(
    names: pa.Array, subjects: Array, numbers: Array, objects: Array, opening: Array, predicates: Predicates
) -> pa.Array:
    """One for each fact. A fact about the entity that the one before ended in goes on with "which"."""
    goes_on, targets = ~opening & (subjects == np.roll(objects, 1)), names.take(objects)
    start = pc.if_else(goes_on, ", which", _joined(pc.if_else(opening, "", ", and "), names.take(subjects)))
    phrases = pa.array(predicates.phrases, pa.string()).take(numbers)
    rest = _joined(" ", phrases, " ", targets)
    if (is_attribute := numbers >= predicates.links).any():
        word, within = _joined(" has ", targets, " in its ", phrases), _joined(" has its ", phrases, " in ", targets)
        rest = pc.if_else(is_attribute, pc.if_else(pc.starts_with(targets, "["), within, word), rest)
    return _joined(start, rest)


def _words(name: str) -> str:
    """bornIn and born_in as "born in". Capitals that stand together are an abbreviation, and stay."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).split()
    return " ".join(word.lower() if word.istitle() and word[1:].islower() else word for word in words)


def _with_verb(words: str) -> str:
    """English keys often leave it out, as in "born in" and "official language". One in the present ends in s."""
    if re.search(r"[^su]s\b", words):
        return words
    return f"is {words}" if re.search(r"\b(of|in|to|by|for|with|at|on|from)$", words) else f"has {words}"


def _numbers(rows: pa.RecordBatch, name: str) -> Array:
    return rows[name].fill_null(-1).to_numpy()


def _joined(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _lists(starts: Array, values: pa.Array) -> pa.ListArray:
    return pa.ListArray.from_arrays(starts.astype(np.int32), values)
