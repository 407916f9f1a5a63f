"""The `bus` data source.

It takes filters and columns as options. With `pushFilters`, a DataFrame that is used twice keeps
the first query's filter.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from bus_core.errors import InvalidRequestError

from .options import Options, parse_options
from .origins import Folder, Server, servers
from .partitions import Part, share_out
from .scan import Scanner
from .selection import Selection
from .stream import LogReader


@dataclass
class Files(InputPartition):
    origin: Server | Folder
    parts: list[Part]


class FileReader(DataSourceReader):
    def __init__(self, options: Options, schema: pa.Schema) -> None:
        self._options = options
        self._schema = schema
        self._selection = Selection.of(options)

    def partitions(self) -> list[InputPartition]:
        options = self._options
        origins: list[Server | Folder] = [*servers(options)]
        origins += [Folder(path, options) for path in options.path]
        with closing(Scanner(self._selection, "")) as scanner:
            return [
                Files(origin, parts)
                for origin in origins
                for parts in share_out(origin.files(scanner), options.partition_rows)
            ]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        # Spark makes up a partition when there is none.
        if isinstance(partition, Files):
            with closing(Scanner(self._selection, partition.origin.name)) as scanner:
                for batch in partition.origin.read(partition.parts, scanner):
                    yield batch.cast(self._schema)


class BusDataSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "bus"

    def schema(self) -> StructType:
        selection = Selection.of(parse_options(self.options))
        with closing(Scanner(selection, "")) as scanner:
            return from_arrow_schema(scanner.schema(), prefer_timestamp_ntz=False)

    def _in_arrow(self, schema: StructType) -> pa.Schema:
        if schema.simpleString() != self.schema().simpleString():
            raise InvalidRequestError("Choose with `columns` and `fields`, not with a schema.")
        return to_arrow_schema(schema, timezone="UTC")

    def reader(self, schema: StructType) -> FileReader:
        return FileReader(parse_options(self.options), self._in_arrow(schema))

    def streamReader(self, schema: StructType) -> LogReader:  # noqa: N802
        return LogReader(parse_options(self.options), self._in_arrow(schema))
