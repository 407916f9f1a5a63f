"""The fields that options name, taken from a JSON record as text. No I/O."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import Any

import msgspec

from bus_core.errors import InvalidRequestError

Path = tuple[str, ...]
_decode = msgspec.json.Decoder(float_hook=str).decode


def _paths(value: object, above: Path = ()) -> Iterator[Path]:
    if isinstance(value, dict):
        for name, member in value.items():
            yield (*above, name)
            yield from _paths(member, (*above, name))


def _find(names: Iterable[str], sample: list[bytes]) -> dict[str, Path]:
    """Each name's path: as it is written or, failing that, in another letter case."""
    wanted = {name: name.removesuffix("?") for name in names}
    seen: dict[str, Path] = {}
    for record in sample:
        with suppress(ValueError, RecursionError):
            seen |= {".".join(path): path for path in _paths(_decode(record))}
        if all(name in seen for name in wanted.values()):
            break
    folded = {name.casefold(): path for name, path in seen.items()}
    paths = {}
    for written, name in wanted.items():
        path = seen.get(name) or folded.get(name.casefold())
        if not path and seen and written == name:
            near = ", ".join(get_close_matches(name, list(seen)[:1000], 10, 0))
            raise InvalidRequestError(
                f"None of the first records has the field {name!r}. They have: {near}. "
                f"If only later ones do, write it as '{name}?'."
            )
        paths[written] = path or tuple(name.split("."))
    return paths


def _text(value: Any, path: Path) -> str | None:
    for name in path[1:]:
        value = value.get(name) if isinstance(value, dict) else None
    if value is None or isinstance(value, str):
        return value or None
    if isinstance(value, dict | list):
        raise ValueError(f"the field {'.'.join(path)!r} holds an object or array, not one value")
    return str(value).lower()


def field_reader(
    names: list[str], sample: list[bytes]
) -> Callable[[bytes], dict[str | None, str | None]]:
    """Numbers keep their digits. A field that is missing, null or empty is None.

    A name that no record of the sample has is taken for a typing mistake.
    """
    paths = _find(names, sample)
    tops = {path[0] for path in paths.values()}
    decode = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

    def read(record: bytes) -> dict[str | None, str | None]:
        try:
            members = decode(record)
        except msgspec.ValidationError:
            raise ValueError("it is not a JSON object, so it has no fields") from None
        values = {name: _decode(members[name]) for name in tops if name in members}
        return {name: _text(values.get(path[0]), path) for name, path in paths.items()}

    return read
