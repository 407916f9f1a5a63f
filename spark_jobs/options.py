"""The data source's options, which Spark hands over as text. No I/O."""

import ast
import re
from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from bus_core.errors import InvalidRequestError

Positive = Annotated[int, Meta(ge=1)]
_WRITTEN_AS_LIST = re.compile(r"""\s*[\[(]\s*(["'].*)?[\])]\s*""", re.DOTALL)
_ITEM = re.compile(r"(?:\([^()]*\)|\{[^{}]*\}|\[[^\[\]]*\]|[^,])+")
_SYNONYMS = {"topic": "topics", "tag": "tags", "paths": "path"}


class Options(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    url: tuple[str, ...] = ()
    token: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    topics: tuple[str, ...] = ("*",)
    tags: tuple[str, ...] = ()
    key: str | None = None
    columns: tuple[str, ...] | None = None
    fields: tuple[str, ...] = ()
    combine: str | None = None
    day: date | None = None
    start: str | None = msgspec.field(name="from", default=None)
    until: date | None = None
    download: bool = False
    partition_rows: Positive = 1_000_000
    max_batch_rows: Positive = 5_000_000
    on_gap: Literal["fail", "skip"] = "fail"

    def days(self) -> tuple[date | None, date | None]:
        """The first and the last day to read."""
        if self.day and (self.start or self.until):
            raise InvalidRequestError("Set `day`, or `from` and `until`, but not both.")
        try:
            first = date.fromisoformat(self.start) if self.start else self.day
        except ValueError:
            raise InvalidRequestError(
                f"`from` is {self.start!r}; a read of files takes a day, like 2027-01-02."
            ) from None
        if first and self.until and first > self.until:
            raise InvalidRequestError(f"`from` ({first}) is after `until` ({self.until}).")
        return first, self.until or self.day


_NAMES = {field.encode_name for field in msgspec.structs.fields(Options)}
_LISTS = ("url", "token", "path", "topics", "tags", "columns", "fields")


def split_list(text: str) -> list[str]:
    """From a JSON or Python list, or from items with commas between them, outside brackets."""
    if not _WRITTEN_AS_LIST.fullmatch(text):
        return [item.strip() for item in _ITEM.findall(text) if item.strip()]
    try:
        return list(msgspec.json.decode(text))
    except msgspec.DecodeError:
        pass
    try:
        return list(ast.literal_eval(f"[{text.strip()[1:-1]}]"))
    except (ValueError, SyntaxError):
        raise InvalidRequestError(f'{text!r} is not a list like ["a", "b"].') from None


def parse_options(given: Mapping[str, str]) -> Options:
    values: dict[str, Any] = {}
    for written, text in given.items():
        name = _SYNONYMS.get(written.lower(), written.lower())
        if name not in _NAMES:
            known = ", ".join(sorted(_NAMES))
            raise InvalidRequestError(f"There is no option `{written}`; there are {known}.")
        one_path = written.lower() == "path"
        values[name] = [text] if one_path else split_list(text) if name in _LISTS else text
    try:
        options = msgspec.convert(values, Options, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"Wrong option: {str(error).replace('`$.', '`')}.") from None
    if not options.topics:
        raise InvalidRequestError("`topics` is empty; `*` matches every topic.")
    if len(options.token) not in (0, 1, len(options.url)):
        raise InvalidRequestError("Give one `token` for all the buses, or one for each `url`.")
    return options
