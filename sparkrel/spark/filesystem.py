"""Paths, URIs and catalog names as users give them, and the file system behind them."""

import re
from dataclasses import dataclass
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession

from sparkrel.errors import InputError, redact
from sparkrel.spark.handles import java_class

GLOB = re.compile(r"[\\{}\[\]*?]")


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def catalog_name(name: str) -> str:
    """A dotted name, whose parts may be in backticks, as an identifier that can hold nothing but names."""
    part = r"`(?:[^`]|``)+`|[^.`]+"
    if not re.fullmatch(rf"(?:{part})(?:\.(?:{part})){{0,2}}", name):
        raise InputError(f"{name!r} is not a catalog name such as catalog.schema.table.")
    return ".".join(found if found.startswith("`") else quoted(found) for found in re.findall(part, name))


@dataclass(frozen=True)
class HadoopPath:
    """A file or folder on any file system that Hadoop can reach."""

    spark: SparkSession
    uri: str

    @classmethod
    def of(cls, spark: SparkSession, text: str) -> "HadoopPath":
        try:
            path, files = cls(spark, text)._open()
            return cls(spark, files.makeQualified(path).toString())
        except Exception as error:
            reason = error.java_exception.getMessage() if isinstance(error, Py4JJavaError) else error
            raise InputError(f"Can't open {redact(text)!r}: {redact(str(reason))}") from None

    def __truediv__(self, name: str) -> "HadoopPath":
        return HadoopPath(self.spark, f"{self.uri}/{name}")

    def __str__(self) -> str:
        return redact(self.uri.removeprefix("file:"))

    @property
    def name(self) -> str:
        return self.uri.rsplit("/", 1)[-1]

    @property
    def parent(self) -> "HadoopPath":
        return HadoopPath(self.spark, self.uri.rsplit("/", 1)[0])

    @property
    def literal(self) -> str:
        """The URI for readers that would take its brackets and stars as a pattern."""
        return GLOB.sub(r"\\\g<0>", self.uri)

    @property
    def delta_name(self) -> str:
        return f"delta.{quoted(self.uri)}"

    def exists(self) -> bool:
        path, files = self._open()
        return bool(files.exists(path))

    def is_folder(self) -> bool:
        path, files = self._open()
        return bool(files.isDirectory(path))

    def size(self) -> int:
        path, files = self._open()
        return int(files.getFileStatus(path).getLen())

    def children(self) -> list["HadoopPath"]:
        path, files = self._open()
        return self._places(files.listStatus(path))

    def matches(self) -> list["HadoopPath"]:
        """Itself if it exists, or else what it matches as a pattern."""
        path, files = self._open()
        return [self] if self.exists() else self._places(files.globStatus(path) or [])

    def head(self, size: int) -> bytes:
        """The first bytes, decompressed as the file's name says."""
        path, files = self._open()
        codecs = java_class(self.spark, "org.apache.hadoop.io.compress.CompressionCodecFactory")(files.getConf())
        codec, stream = codecs.getCodec(path), files.open(path)
        try:
            # Hadoop's own Zstandard needs a native library, which Spark doesn't bring.
            if self.name.lower().endswith(".zst"):
                stream = java_class(self.spark, "com.github.luben.zstd.ZstdInputStream")(stream)
            elif codec:
                stream = codec.createInputStream(stream)
            return bytes(stream.readNBytes(size))
        except Py4JJavaError as error:
            raise InputError(f"Can't read {self}: {error.java_exception.getMessage()}") from None
        finally:
            stream.close()

    def write(self, content: bytes) -> None:
        path, files = self._open()
        # The local file system would leave a checksum file beside it.
        stream = (files.getRawFileSystem() if self.uri.startswith("file:") else files).create(path, True)
        try:
            stream.write(content)
        finally:
            stream.close()

    def delete(self) -> None:
        path, files = self._open()
        files.delete(path, True)

    def _open(self) -> tuple[Any, Any]:
        """Checked on Spark 3.5 and 4.3."""
        path = java_class(self.spark, "org.apache.hadoop.fs.Path")(self.uri)
        return path, path.getFileSystem(self.spark._jsparkSession.sessionState().newHadoopConf())

    def _places(self, statuses: Any) -> list["HadoopPath"]:
        return [HadoopPath(self.spark, uri) for uri in sorted(status.getPath().toString() for status in statuses)]
