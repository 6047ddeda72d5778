"""Decides which triples are kept from training, and what each of them is for."""

from dataclasses import dataclass
from enum import IntEnum

from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkrel.config import HoldoutSettings

# Fewer than this judge nothing, and a graph that small needs every triple.
MIN_TRIPLES = 100
NEARLY = 0.8


class Part(IntEnum):
    TRAIN = 0
    STOP = 1
    RANKER = 2
    REPORT = 3


FIFTHS = (Part.STOP, Part.RANKER, Part.RANKER, Part.RANKER, Part.REPORT)


@dataclass(frozen=True)
class Holdout:
    """A triple is held out if its keys hash below `share`, so a lower share holds out a subset of a higher one."""

    salt: int
    share: float

    def ticket(self) -> Column:
        return F.xxhash64(F.lit(self.salt).cast("long"), "subject", "predicate", "object")

    def sized(self, triples: int, settings: HoldoutSettings) -> "Holdout":
        """Keeps its own share if the settings ask for only a little more, which would rule out a warm start."""
        share = min(settings.share, settings.max_triples / triples)
        share = self.share if NEARLY * share <= self.share < share else share
        return Holdout(self.salt, share if share * triples >= MIN_TRIPLES else 0.0)

    def part(self, ticket: Column, held_out: Column) -> Column:
        """The ticket decides where `held_out` is NULL."""
        held = F.coalesce(held_out, F.shiftrightunsigned(ticket, 11) < F.lit(int(self.share * 2**53)))
        fifth = F.array(*(F.lit(part.value) for part in FIFTHS))[F.pmod(ticket, F.lit(len(FIFTHS))).cast("int")]
        return F.when(held, fifth).otherwise(Part.TRAIN.value)
