"""The mined rules, as plain arrays."""

from typing import NamedTuple

import numpy as np

from sparkrel.numeric.arrays import Array

MAX_LENGTH = 3
MIN_SUPPORT = 2
# Added to the body's count, so that two cases out of two are not a certainty.
SMOOTHING = 5
# A rule that held no more often than this is the last to be given as a reason.
HANDFUL = 5


class Rules(NamedTuple):
    """Path rules, sorted by head and falling confidence, and then rules with constants.

    path        head(x, y)  ←  bodies[0](x, a), bodies[1](a, b), bodies[2](b, y)     unused steps are -1
    constant    head(x, constants[0])  ←  bodies[0](x, constants[1])                 path rules have -1
    """

    heads: Array
    bodies: Array
    constants: Array
    support: Array
    confidence: Array

    @classmethod
    def empty(cls) -> "Rules":
        none = np.empty(0, np.int64)
        return cls(none, none.reshape(0, MAX_LENGTH), none.reshape(0, 2), none, none.astype(np.float32))

    @classmethod
    def joined(cls, parts: "list[Rules]") -> "Rules":
        rules = cls(*map(np.concatenate, zip(cls.empty(), *parts, strict=True)))
        keys = (
            rules.constants[:, 0] >= 0,
            rules.heads,
            rules.constants[:, 0],
            -rules.confidence,
            *rules.bodies.T,
            rules.constants[:, 1],
        )
        return rules.take(np.lexsort(keys[::-1]))

    def take(self, rows: Array) -> "Rules":
        return Rules(*(column[rows] for column in self))

    @property
    def cases(self) -> Array:
        """How often each body was counted."""
        return np.maximum(np.round(self.support / self.confidence) - SMOOTHING, self.support).astype(np.int64)

    @property
    def longest(self) -> int:
        return int((self.bodies >= 0).sum(axis=1).max(initial=0))


class RuleIndex(NamedTuple):
    """The rules, arranged for finding those that can answer a query."""

    rules: Rules
    path_starts: Array
    constant_starts: Array
    by_body: Array
    """The constant rules again, sorted by head, body slice and body constant."""
    body_slices: Array
    body_constants: Array
    head_constants: Array
    priorities: Array
    """As reasons. They are above 1 for the rules that rest on more than a handful of cases."""

    @classmethod
    def of(cls, rules: Rules, slices: int) -> "RuleIndex":
        paths = int(np.count_nonzero(rules.constants[:, 0] < 0))
        heads = np.arange(slices + 1)
        by_body = np.lexsort((rules.constants[:, 1], rules.bodies[:, 0], rules.heads, rules.constants[:, 0] >= 0))
        return cls(
            rules,
            np.searchsorted(rules.heads[:paths], heads),
            paths + np.searchsorted(rules.heads[paths:], heads),
            by_body,
            rules.bodies[by_body, 0],
            rules.constants[by_body, 1],
            rules.constants[:, 0].copy(),
            rules.confidence + (rules.support > HANDFUL),
        )
