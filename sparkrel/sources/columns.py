"""Works out which of a source's columns hold the triples, and gives every source the same shape."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkrel.config import InputSettings
from sparkrel.errors import InputError

KEYS = ("subject", "predicate", "object")
TRIPLE = (*KEYS, "object_kind", "datatype", "language")
# Beside TRIPLE, each reader says where a row came from, and what is wrong with it, if anything.
ORIGIN = ("file", "text", "problem")
USUAL = (KEYS, ("head", "relation", "tail"), ("s", "p", "o"))
SYNONYMS = (
    "subject head s h subj source src from entity1 headentity subjectid headid sourceid",
    "predicate relation p r pred rel property relationship predicateid relationid",
    "object tail o t obj target dst to entity2 tailentity objectid tailid targetid",
)
# These often mean something else, so they count only where no synonym does.
WEAK_SYNONYMS = (
    "start startid node1 fromnodeid",
    "type label metaedge edgetype relationtype relationshiptype interaction",
    "end endid node2 tonodeid destination",
)
HOW_TO_NAME = "Name the subject, predicate and object with --columns S,P,O. For an edge list, add --predicate NAME."


class KeyColumns(NamedTuple):
    """Of the key columns, from 0."""

    subject: int
    predicate: int | None
    """None in an edge list."""
    object: int

    @classmethod
    def of(cls, places: Sequence[int]) -> "KeyColumns":
        return cls(places[0], places[1] if len(places) == 3 else None, places[-1])

    @property
    def used(self) -> list[int]:
        return [place for place in self if place is not None]


def plain(name: str) -> str:
    """Neo4j's headers may end in an id space, as in `:START_ID(Person)`."""
    return re.sub(r"(?<=_id)\(\w+\)$|[\W_]", "", name.casefold()) or name


@dataclass(frozen=True)
class ReadOptions:
    """How to read one source."""

    settings: InputSettings
    main: bool = True
    """Whether the settings bind. Validation triples and the like follow them only where they fit."""
    open_places: bool = False
    facts: bool = True
    """Whether the rows are taken as true, so that those marked false must be left out."""
    known_predicates: Callable[[], Collection[str]] = frozenset

    @property
    def numbered(self) -> KeyColumns | None:
        """The columns, if they were given by place."""
        columns = self.settings.columns
        by_place = columns and all(name.isdecimal() and int(name) > 0 for name in columns)
        return KeyColumns.of([int(name) - 1 for name in columns]) if columns and by_place else None

    def key_places(self, names: Sequence[str], where: str) -> KeyColumns | None:
        """Among these column names, if the keys are all there."""
        plains, chosen = [plain(name) for name in names], () if self.numbered else self.settings.columns

        def holding(*words: str) -> list[int]:
            return [place for place, name in enumerate(plains) if name in words]

        ways = [[holding(plain(name)) for name in chosen]] if chosen else []
        if not (chosen and self.main):
            ways += [[holding(name) for name in three] for three in USUAL]
            named = [holding(*words.split()) for words in SYNONYMS]
            loose = [found or holding(*words.split()) for found, words in zip(named, WEAK_SYNONYMS, strict=True)]
            ways += [loose[::2] if self.settings.predicate and not named[1] else loose]
        for found in filter(all, ways):
            for key, places in zip(KEYS if len(found) == 3 else KEYS[::2], found, strict=True):
                if len(places) > 1:
                    clash = " and ".join(repr(names[place]) for place in places)
                    raise InputError(f"In {where}, the {key} could be {clash}. Keep one, or name it with --columns.")
            return KeyColumns.of([places[0] for places in found])
        return None

    def require_key_places(self, names: Sequence[str], where: str) -> KeyColumns:
        numbered = self.numbered if self.numbered and max(self.numbered.used) < len(names) else None
        if self.numbered and set(self.settings.columns or ()) <= set(names):
            return KeyColumns.of([names.index(name) for name in self.settings.columns or ()])
        if places := numbered if self.numbered and self.main else self.key_places(names, where) or numbered:
            return places
        wanted = (self.main and self.settings.columns) or (KEYS[::2] if self.settings.predicate else KEYS)
        missing = [name for name in wanted if plain(name) not in map(plain, names)]
        raise InputError(
            f"{where} has no column {', '.join(map(repr, missing))}. Its columns are: {', '.join(names[:30])}. "
            + HOW_TO_NAME
        )

    def triple(
        self, names: Sequence[str], places: KeyColumns, value: Callable[[int], Column], where: str
    ) -> list[Column]:
        """The TRIPLE columns, given how to get the text at a place."""
        place_of = {plain(name): place for place, name in enumerate(names)}
        if self.main and self.settings.predicate and places.predicate is not None:
            raise InputError(
                f"--predicate is for an edge list, and {where} has the predicates in {names[places.predicate]!r}. "
                "To replace them, name the two ends with --columns S,O."
            )

        def optional(name: str) -> Column:
            return (
                F.nullif(value(place_of[plain(name)]), F.lit(""))
                if plain(name) in place_of
                else F.lit(None).cast("string")
            )

        subject, predicate, value_of_object = (
            F.lit(self.settings.predicate) if place is None else value(place) for place in places
        )
        if self.open_places:
            subject, predicate, value_of_object = (
                F.when(~key.isin("", "?"), key) for key in (subject, predicate, value_of_object)
            )
        kind = F.coalesce(F.lower(optional("object_kind")), F.lit("entity"))

        def typed(key: Column, column: str | None) -> Column:
            if column and plain(column) not in place_of and self.main:
                raise InputError(f"{where} has no type column {column!r}. Its columns are: {', '.join(names[:30])}.")
            if not column:
                return key
            # With no colon left in the type, two different pairs can never spell the same key.
            escaped = F.replace(F.replace(optional(column), F.lit("%"), F.lit("%25")), F.lit(":"), F.lit("%3A"))
            return F.when(key != "", F.concat_ws(":", escaped, key))

        entity = typed(value_of_object, self.settings.object_type_column)
        columns = (
            typed(subject, self.settings.subject_type_column),
            predicate,
            F.when(kind == "literal", value_of_object).otherwise(entity),
        )
        return [
            column.alias(name)
            for column, name in zip((*columns, kind, optional("datatype"), optional("language")), TRIPLE, strict=True)
        ]
