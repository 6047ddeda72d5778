"""Text files as lines, and files that one task must read whole as streams."""

import io
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial, reduce
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import pyarrow as pa
from charset_normalizer import from_bytes
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from sparkrel.errors import InputError
from sparkrel.spark.filesystem import HadoopPath

MAX_LINE_BYTES = 8 << 20
MAX_WHOLE_BYTES = 1 << 30
LEAST_HEAD_BYTES = 1 << 16
HEAD_LINES = 20_000
SPREAD_BYTES = 1 << 20
BLANKS = " \t\x1a"
UTF8 = "utf_8"
ENCODINGS = [UTF8, "utf_16", "cp1252"]
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
LINES = pa.schema({"file": pa.string(), "block": pa.int64(), "text": pa.string(), "problem": pa.string()})
TOO_LONG = f"the line is longer than the limit of {MAX_LINE_BYTES >> 20} MiB"
NOT_UTF8 = "the text is not UTF-8. Save the file as UTF-8"
Row = tuple[Any, ...]


class Head(NamedTuple):
    encoding: str
    lines: list[str]


def head_of(file: HadoopPath, files: int = 1) -> Head:
    """The complete lines at the start of a file. The more `files` a source has, the less is read of each."""
    for size in (max(LEAST_HEAD_BYTES, MAX_LINE_BYTES // files), MAX_LINE_BYTES + 1):
        head = file.head(size)
        if len(head) < size:
            break
        if (end := max(head.rfind(b"\n"), head.rfind(b"\r"))) > 0:
            # An even length keeps the characters of UTF-16 whole.
            head = head[: end + end % 2]
            break
    else:
        raise InputError(f"In {file}, {TOO_LONG}.")
    text = from_bytes(head, cp_isolation=ENCODINGS, threshold=1, preemptive_behaviour=False).best()
    if text is None:
        raise InputError(f"{file} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    lines = islice(io.StringIO(str(text), newline=None), HEAD_LINES)
    return Head(text.encoding, [line.strip("\n\ufeff") for line in lines])


def read_lines(files: Mapping[HadoopPath, str], keep_blank: bool = False) -> DataFrame:
    """LINES of files, given with their encodings. `block` is where the part of the file that a task reads starts."""
    groups: dict[tuple[str, bool], list[HadoopPath]] = {}
    for file, encoding in files.items():
        # Spark reads only UTF-8, and Zstandard only from version 4.1.
        by_spark = encoding == UTF8 and not (file.name.lower().endswith(".zst") and file.spark.version < "4.1")
        groups.setdefault((encoding, by_spark), []).append(file)
    limited = "text that Spark can't read itself. Save it as UTF-8, plain or with gzip"
    parts = (
        _split_lines(alike) if by_spark else read_whole(alike, partial(_decoded_lines, encoding), LINES, limited)
        for (encoding, by_spark), alike in groups.items()
    )
    lines = reduce(DataFrame.union, parts)
    return lines if keep_blank else lines.where(has_more_than(BLANKS))


def has_more_than(characters: str) -> Column:
    """Trimming is slow, and most lines show at their start that they needn't be."""
    text = F.col("text")
    return ~text.substr(1, 1).isin("", *characters) | (F.btrim(text, F.lit(characters)) != "")


def on_all_cores(lines: DataFrame, files: Collection[HadoopPath]) -> DataFrame:
    """A compressed file is one task, and parsing is much slower than reading."""
    cores = lines.sparkSession.sparkContext.defaultParallelism
    few = len(files) < cores and sum(file.size() for file in files) > SPREAD_BYTES
    return lines.repartition(cores, "text") if few and lines.rdd.getNumPartitions() < cores else lines


def read_whole(
    files: list[HadoopPath], parse: Callable[[str, Any], Iterable[Row]], schema: pa.Schema, kind: str
) -> DataFrame:
    """The rows that `parse` makes of each file's name and its decompressed stream."""
    for file in files:
        if file.size() > MAX_WHOLE_BYTES:
            raise InputError(f"{file} is over the limit of {MAX_WHOLE_BYTES >> 30} GiB for {kind}.")

    def parse_files(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for file, content in zip(batch.column(0).to_pylist(), batch.column(1), strict=True):
                codec = CODECS.get(PurePosixPath(file).suffix.lower())
                yield from as_batches(parse(file, pa.input_stream(content.as_buffer(), compression=codec)), schema)

    contents = files[0].spark.read.format("binaryFile").load([file.literal for file in files])
    return contents.select(_file_name(), "content").mapInArrow(parse_files, from_arrow_schema(schema))


def as_batches(rows: Iterable[Row], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    rows = iter(rows)
    while some := list(islice(rows, 10_000)):
        yield pa.record_batch(list(zip(*some, strict=True)), schema=schema)


def _split_lines(files: list[HadoopPath]) -> DataFrame:
    lines = files[0].spark.read.text([file.literal for file in files])
    valid = (
        F.decode(F.col("value").cast("binary"), "UTF-8")
        if files[0].spark.version < "4"
        else F.expr("make_valid_utf8(value)")
    )
    problem = F.when(F.octet_length("value") > MAX_LINE_BYTES, TOO_LONG).when(valid != F.col("value"), NOT_UTF8)
    # Joining files end to end leaves their byte-order marks in the middle.
    text = F.when(valid.startswith("\ufeff"), valid.substr(2, MAX_LINE_BYTES)).otherwise(valid)
    return lines.select(_file_name(), "_metadata.file_block_start", text, problem).toDF(*LINES.names)


def _decoded_lines(encoding: str, file: str, stream: Any) -> Iterator[Row]:
    text = io.TextIOWrapper(stream, encoding, errors="replace")
    for line in iter(partial(text.readline, MAX_LINE_BYTES + 1), ""):
        problem = TOO_LONG if len(line) > MAX_LINE_BYTES else NOT_UTF8 if "\ufffd" in line else None
        # One stray byte makes a UTF-8 file pass for Windows-1252, which would garble all its other letters.
        with suppress(UnicodeError):
            if line.encode(encoding).decode() != line:
                problem = "it is UTF-8, and other lines of the file are not. Save the file as UTF-8"
        yield file, 0, line.strip("\n\ufeff"), problem


def _file_name() -> Column:
    return F.col("_metadata.file_path")
