"""The `sparkrel` command, and the `main` that the spark-submit jobs call."""

import inspect
import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from importlib.util import find_spec
from typing import Annotated, Any

import typer
from typer import Option

import sparkrel
from sparkrel.cli import display
from sparkrel.cli.commands import COMMANDS, FLAGS
from sparkrel.config import resolve
from sparkrel.errors import InputError, SparkrelError, first_line


def main(argv: Sequence[str] | None = None) -> None:
    """Returns if the command succeeded, and otherwise exits with its code."""
    app = typer.Typer(help=sparkrel.__doc__, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback(invoke_without_command=True)(_print_version)
    for name, (summary, needed, optional) in COMMANDS.items():
        app.command(name, help=summary)(_command(name, needed.split(), [*optional.split(), "config", "set", "json"]))
    try:
        app(argv, prog_name="sparkrel")
    except SystemExit as ended:
        # Databricks counts any SystemExit as a failure.
        if ended.code:
            raise


def _print_version(asked: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    if asked:
        print(f"sparkrel {version('sparkrel')}")
        raise typer.Exit


def _command(name: str, needed: list[str], optional: list[str]) -> Callable[..., None]:
    def command(json: bool, **flags: Any) -> None:
        _log_to_standard_error()
        try:
            display.show(_call(name, flags), json, flags.get("output"), brief=name != "sql")
        except Exception as error:
            if os.environ.get("SPARKREL_DEBUG"):
                raise
            ours = isinstance(error, SparkrelError)
            code = error.exit_code if isinstance(error, SparkrelError) else 1
            display.show_error(
                str(error) if ours else f"{first_line(error)} (SPARKREL_DEBUG=1 shows the trace.)", code, json
            )
            raise typer.Exit(code) from None

    def parameter(flag: str) -> inspect.Parameter:
        default = inspect.Parameter.empty if flag in needed else False if FLAGS[flag][0] is bool else None
        return inspect.Parameter(
            flag, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[FLAGS[flag]]
        )

    command.__signature__ = inspect.Signature([*map(parameter, needed + optional)])  # type: ignore[attr-defined]
    return command


def _call(name: str, flags: dict[str, Any]) -> Any:
    pairs = [pair.partition("=") for pair in flags.pop("set") or ()]
    if wrong := [key for key, equals, _ in pairs if not equals]:
        raise InputError(f"--set {wrong[0]} needs the form SECTION.KEY=VALUE.")
    flags = {flag: value for flag, value in flags.items() if value is not None}
    flags["settings"] = {key.strip(): value for key, _, value in pairs}
    # A mistake in the settings shouldn't have to wait for Spark to load.
    resolve(flags)
    if not find_spec("pyspark"):
        raise SparkrelError(
            "PySpark is not installed. Install sparkrel with its `spark` extra, or start the job with spark-submit."
        )
    return getattr(sparkrel, name.replace("-", "_"))(**flags)


def _log_to_standard_error() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))
    log = logging.getLogger("sparkrel")
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    # PySpark would log every SQL error, with its trace, before we report it.
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        logging.getLogger(name).disabled = True
