"""Typed settings, from a TOML file and SECTION.KEY=VALUE pairs."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import tomli
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from sparkrel.errors import InputError

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
RDFS = "http://www.w3.org/2000/01/rdf-schema#"
OWL = "http://www.w3.org/2002/07/owl#"

LEAST_BROADCAST_MB, MOST_BROADCAST_MB = 256, 8000

SHORTCUTS = {
    "columns": "input.columns",
    "predicate": "input.predicate",
    "where": "input.where",
    "input_version": "input.version",
    "model": "model.name",
    "rank": "model.rank",
    "iterations": "model.iterations",
    "seed": "model.seed",
    "top_k": "predict.top_k",
    "predicates": "predict.predicates",
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("columns", "predicates", mode="before", check_fields=False)
    @classmethod
    def _split_at_commas(cls, value: Any) -> Any:
        return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


class InputSettings(Section):
    format: Literal[
        "auto", "delta", "parquet", "delimited", "jsonl", "ntriples", "nquads", "turtle", "trig", "rdfxml", "jsonld"
    ] = "auto"
    columns: tuple[str, ...] | None = Field(default=None, min_length=2, max_length=3)
    predicate: str | None = Field(default=None, min_length=1)
    where: str | None = None
    version: int | None = Field(default=None, ge=0)
    separator: str | None = Field(default=None, min_length=1, max_length=1)
    header: bool | None = None
    subject_type_column: str | None = None
    object_type_column: str | None = None
    max_rejects: int = Field(default=0, ge=0)


class OntologySettings(Section):
    constrain_types: bool = False
    merge_same_as: bool = False
    type: tuple[str, ...] | str = (f"{RDF}type", "rdf:type")
    subclass: tuple[str, ...] | str = (f"{RDFS}subClassOf", "rdfs:subClassOf")
    domain: tuple[str, ...] | str = (f"{RDFS}domain", "rdfs:domain")
    range: tuple[str, ...] | str = (f"{RDFS}range", "rdfs:range")
    same_as: tuple[str, ...] | str = (f"{OWL}sameAs", "owl:sameAs")


class AttributeSettings(Section):
    enabled: bool = True
    bins: int = Field(default=10, ge=1, le=1000)
    max_words: int = Field(default=64, ge=0, le=1000)


class HoldoutSettings(Section):
    share: float = Field(default=0.1, ge=0, le=0.5)
    max_triples: int = Field(default=40_000, ge=1, le=1_000_000)


class ModelSettings(Section):
    name: str = "weighted"
    rank: int | None = Field(default=None, ge=1, le=1024)
    iterations: int | None = Field(default=None, ge=1)
    max_iterations: int = Field(default=30, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**31)
    warm_start: bool = True
    entity_ridge: float | None = Field(default=None, gt=0)
    relation_ridge: float | None = Field(default=None, gt=0)
    unknown_weight: float = Field(default=10.0, gt=0)
    unknown_floor: float = Field(default=0.05, gt=0)
    shared_factors: int | None = Field(default=None, ge=1, le=4096)
    weight_limit: float | None = Field(default=None, gt=0)


class RuleSettings(Section):
    max_length: int | None = Field(default=None, ge=0, le=3)
    constants: bool = True


class RankerSettings(Section):
    enabled: bool = True
    missing_rate: float = Field(default=0.1, gt=0, lt=1)

    def missing_facts(self, links: int) -> float:
        return links * self.missing_rate / (1 - self.missing_rate)


class PredictSettings(Section):
    top_k: int = Field(default=10, ge=1, le=1000)
    predicates: tuple[str, ...] | None = None
    max_queries: int | None = Field(default=None, ge=1)
    min_probability: float = Field(default=0.01, ge=0, le=1)

    def query_budget(self, triples: int) -> int:
        return self.max_queries or max(2_000_000, triples // 100)


class AnalysisSettings(Section):
    duplicate_score: float = Field(default=0.6, ge=0, le=1)
    duplicate_margin: float = Field(default=0.98, ge=0, le=1)
    duplicate_probability: float | None = Field(default=None, ge=0, le=1)

    @property
    def least_probability(self) -> float:
        """A least score of 0 asks for every candidate."""
        return 0.5 * bool(self.duplicate_score) if self.duplicate_probability is None else self.duplicate_probability


class GateSettings(Section):
    enabled: bool = True
    tolerance: float = Field(default=0.05, ge=0, le=1)
    max_shrink: float = Field(default=0.3, gt=0, le=1)
    max_turnover: float = Field(default=0.5, gt=0, le=1)


class StoreSettings(Section):
    keep_runs: int = Field(default=3, ge=1)
    retain_hours: int = Field(default=168, ge=0)
    checkpoint_seconds: float = Field(default=600, ge=0)


class EngineSettings(Section):
    blocks: int | None = Field(default=None, ge=1, le=100_000)
    # Unless it is given, a command raises it to what the memory at hand allows.
    broadcast_mb: float = Field(default=LEAST_BROADCAST_MB, ge=0, le=MOST_BROADCAST_MB)
    search: Literal["auto", "exact", "indexed"] = "auto"


class Settings(Section):
    input: InputSettings = InputSettings()
    ontology: OntologySettings = OntologySettings()
    attributes: AttributeSettings = AttributeSettings()
    holdout: HoldoutSettings = HoldoutSettings()
    model: ModelSettings = ModelSettings()
    rules: RuleSettings = RuleSettings()
    ranker: RankerSettings = RankerSettings()
    predict: PredictSettings = PredictSettings()
    analysis: AnalysisSettings = AnalysisSettings()
    gate: GateSettings = GateSettings()
    store: StoreSettings = StoreSettings()
    engine: EngineSettings = EngineSettings()

    def given(self) -> dict[str, Any]:
        """The settings that somebody chose, by dotted name."""
        return flatten_settings(self.model_dump(exclude_unset=True, mode="json"))

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        """These settings with others on top, given by dotted name or as nested sections. None changes nothing."""
        sections: dict[str, dict[str, Any]] = {}
        for name, value in (
            self.given() | {k: v for k, v in flatten_settings(changes).items() if v is not None}
        ).items():
            if name not in NAMES:
                close = [known for known in NAMES if known.endswith(f".{name}")] or difflib.get_close_matches(
                    name, NAMES
                )
                raise InputError(f"Unknown setting {name!r}." + (f" Did you mean {close[0]!r}?" if close else ""))
            section, key = name.split(".")
            sections.setdefault(section, {})[key] = value
        try:
            return Settings.model_validate(sections)
        except ValidationError as error:
            problem = error.errors()[0]
            section, key = map(str, problem["loc"][:2])
            reason = "It needs three names, or two for an edge list" if key == "columns" else problem["msg"]
            raise InputError(f"Setting {section}.{key} can't be {sections[section][key]!r}. {reason}.") from None


def resolve(arguments: Mapping[str, Any]) -> Settings:
    """From a call's arguments: its flags override its `settings`, and those override its `config` file."""
    file, by_flag = arguments.get("config"), {name: arguments.get(flag) for flag, name in SHORTCUTS.items()}
    chosen = Settings().changed(_read_file(file) if file else {}).changed(arguments.get("settings") or {})
    chosen = chosen.changed(by_flag)
    if len(chosen.input.columns or ()) == 2 and not chosen.input.predicate:
        raise InputError("--columns needs three names, or two and --predicate NAME for an edge list.")
    return chosen


def with_broadcast_bytes(settings: Settings, size: float) -> Settings:
    """Unless the settings have a budget of their own."""
    budget = min(max(int(size) >> 20, LEAST_BROADCAST_MB), MOST_BROADCAST_MB)
    return Settings().changed({"engine.broadcast_mb": budget}).changed(settings.given())


def _read_file(path: str | Path) -> dict[str, Any]:
    try:
        return tomli.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Can't read the settings in {path}: {error}") from None


def flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        flat |= {f"{name}.{key}": item for key, item in value.items()} if isinstance(value, Mapping) else {name: value}
    return flat


NAMES = list(flatten_settings(Settings().model_dump()))
