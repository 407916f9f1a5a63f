"""Finds the rollups: built in, in the user's folder, and named as Python functions."""

import hashlib
import importlib
import inspect
import json
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from bus_core.days import parse_zone
from bus_core.errors import InvalidRequestError
from bus_core.reports.bodies import REPORT_NAME, RollupInfo, check_topics
from bus_core.settings import Settings
from bus_core.statements import FOLDER
from bus_core.times import SECOND

from .causes import cause_of
from .options import parse_options, split_list
from .selection import AVAILABLE, Selection

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Transform = Callable[["DataFrame"], "DataFrame"]
F = TypeVar("F", bound=Transform)
_DECLARATION = re.compile(
    r"^[ \t]*--[ \t]*(topic|tag|column|field)s?[ \t]*:(.*)$", re.MULTILINE | re.IGNORECASE
)
_STAGES = re.compile(r"^-- *combine: *$(.*)^-- *report: *$(.*)", re.M | re.S | re.I)
_NOT_COLUMNS = re.compile(r"^[ \t]*--.*$|count\s*\(\s*\*\s*\)", re.MULTILINE)
# A star that is not plainly a product, or a pipe.
_ALL_COLUMNS = re.compile(r"\*(?!\s*[\w(`])|\*\s*(from|except)\b|\|>")


@dataclass(frozen=True)
class Rollup:
    name: str
    origin: str
    """The file or function, as messages name it."""
    code: str
    options: dict[str, str]
    """For the data source."""
    transform: Transform

    def info(self) -> RollupInfo:
        return RollupInfo(self.name, self.code, parse_options(self.options).topics)


@dataclass(frozen=True)
class Broken:
    name: str
    origin: str
    cause: str


def rollup(
    *,
    topics: str | Sequence[str],
    tags: str | Sequence[str] = (),
    columns: str | Sequence[str] | None = None,
    fields: str | Sequence[str] = (),
) -> Callable[[F], F]:
    """Declares what a function from DataFrame to DataFrame reads, as the data source's options."""
    given = {"topics": topics, "tags": tags, "columns": columns, "fields": fields}
    declared = {
        name: split_list(value) if isinstance(value, str) else list(value)
        for name, value in given.items()
        if value is not None
    }

    def declare(function: F) -> F:
        vars(function)["bus_reads"] = declared
        return function

    return declare


def _digest(source: str, zone: str) -> str:
    """The zone sets a report's hours, so it counts as code."""
    return hashlib.sha256(f"{zone} {source}".encode()).hexdigest()[:32]


def _options(declared: dict[str, list[str]], columns: list[str]) -> dict[str, str]:
    """`columns` are read if none are declared. A field hides a column of the same name."""
    hidden = {field.split()[0].lower() for field in declared.get("fields", ())}
    declared = {"columns": [name for name in columns if name not in hidden] or ["seq"]} | declared
    options = {name: json.dumps(values) for name, values in declared.items()}
    Selection.of(parsed := parse_options(options))
    check_topics(parsed.topics)
    return options


def _columns_named_in(sql: str) -> list[str]:
    """Spark does not tell a Python data source which columns a query needs."""
    code = _NOT_COLUMNS.sub("", sql.lower())
    words = set(re.findall(r"\w+", code))
    takes_all = _ALL_COLUMNS.search(code) or "select" not in words
    return [name for name in AVAILABLE if takes_all or name in words]


def _run_sql(sql: str, view: str, rows: "DataFrame") -> "DataFrame":
    rows.createOrReplaceTempView(view)
    try:
        return rows.sparkSession.sql(sql)
    finally:
        rows.sparkSession.catalog.dropTempView(view)


def _slot_ns(zone: str) -> int:
    """A length of slot, counted from 1970, that never straddles two of the zone's hours."""
    offset = parse_zone(zone).utcoffset(None)
    return math.gcd(3600, 900 if offset is None else int(offset.total_seconds())) * SECOND


def _from_file(file: Traversable, zone: str, name: str) -> Rollup:
    sql = file.read_text(encoding="utf-8-sig").replace("$slot_ns", str(_slot_ns(zone)))
    declared: dict[str, list[str]] = {}
    for option, text in _DECLARATION.findall(sql):
        declared.setdefault(f"{option.lower()}s", []).extend(split_list(text))
    if "topics" not in declared:
        raise InvalidRequestError("It does not say what it reads. Add a line `-- topics: *`.")
    if stages := _STAGES.search(sql):
        options = _options(declared, _columns_named_in(stages[1])) | {"combine": stages[1]}
        # Blank lines keep the line numbers in Spark's errors those of the file.
        report = "\n" * sql.count("\n", 0, stages.start(2)) + stages[2]
        transform = partial(_run_sql, report, "combined")
    else:
        options = _options(declared, _columns_named_in(sql))
        transform = partial(_run_sql, sql, "messages")
    return Rollup(name, str(file), _digest(sql, zone), options, transform)


def _from_function(target: str, zone: str, name: str) -> Rollup:
    from pyspark import cloudpickle  # noqa: PLC0415

    module_name, colon, attribute = target.partition(":")
    if not colon:
        raise InvalidRequestError("Name a function as `module:function`.")
    module = importlib.import_module(module_name)
    function = getattr(module, attribute)
    if (declared := getattr(function, "bus_reads", None)) is None:
        raise InvalidRequestError(
            'It does not say what it reads. Put `@bus_core.spark_jobs.rollup(topics="*")` above it.'
        )
    # Executors get the module's UDFs with the job, and need not have the module.
    cloudpickle.register_pickle_by_value(module)  # type: ignore[no-untyped-call]
    options = _options(declared, [name for name in AVAILABLE if name not in ("text", "data")])
    # What it declares may come from outside the module's text.
    code = _digest(f"{declared} {inspect.getsource(module)}", zone)
    return Rollup(name, target, code, options, function)


def _candidates(
    settings: Settings, zone: str
) -> Iterator[tuple[str, str, Callable[[str], Rollup]]]:
    folders: list[Traversable] = [FOLDER / "rollups"]
    if settings.rollup_folder:
        folder = Path(settings.rollup_folder).expanduser().absolute()
        if not folder.is_dir():
            raise InvalidRequestError(f"The rollup_folder {folder} is not a folder.")
        folders.append(folder)
        sys.path.append(str(folder))
    for each in folders:
        for file in sorted(each.iterdir(), key=str):
            if file.name.lower().endswith(".sql") and not file.name.startswith("."):
                yield file.name[:-4], str(file), partial(_from_file, file, zone)
    for target in settings.rollup_functions:
        yield target.rpartition(":")[2], target, partial(_from_function, target, zone)


def find_rollups(settings: Settings, zone: str) -> list[Rollup | Broken]:
    found: list[Rollup | Broken] = []
    for written, origin, load in _candidates(settings, zone):
        name = re.sub(r"[- ]", "_", written.lower())
        try:
            if not re.fullmatch(REPORT_NAME, name):
                raise InvalidRequestError(
                    "A report's name is a letter and up to 62 more letters, digits or `_`."
                )
            if taken := [other.origin for other in found if other.name == name]:
                raise InvalidRequestError(f"{taken[0]} has the same name. Rename this one.")
            found.append(load(name))
        except (Exception, SystemExit) as error:  # Importing runs the user's code.
            found.append(Broken(name, origin, cause_of(error)))
    return found
