"""msgspec with our own scalar types, which parse and describe themselves."""

from typing import Any, ClassVar, Self, TypeVar

import msgspec

T = TypeVar("T")


class Scalar:
    """A number that people write in more than one way."""

    __slots__ = ()
    schema: ClassVar[dict[str, Any]]

    @classmethod
    def parse(cls, value: object) -> Self:
        """Raises ValueError with a message for the user."""
        raise NotImplementedError

    def written(self) -> object:
        """The value as JSON carries it."""
        raise NotImplementedError


def _parse(kind: type[Scalar], value: object) -> Scalar:
    return kind.parse(value)


def _write(value: object) -> object:
    if isinstance(value, Scalar):
        return value.written()
    raise TypeError(f"cannot write a {type(value).__name__} as JSON")


to_json = msgspec.json.Encoder(enc_hook=_write).encode


def from_json(body: bytes | str, kind: type[T]) -> T:
    return msgspec.json.decode(body, type=kind, dec_hook=_parse)


def convert(value: object, kind: type[T], *, strict: bool = True) -> T:
    """Checks plain data against `kind`. With `strict=False`, numbers and booleans may be text."""
    return msgspec.convert(value, kind, dec_hook=_parse, strict=strict)


def to_builtins(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=_write)
