"""Payloads as people read them. No I/O.

JSON is never parsed into values, so every digit, escape and repeated key is shown as it was sent.
Each view has a bounded size, whatever the payload's.
"""

import codecs
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
from markupsafe import Markup, escape

from bus_core.message import Message

View = Literal["json", "text", "hex"]
SHOWN_BYTES: dict[View, int] = {"json": 64 << 10, "text": 128 << 10, "hex": 16 << 10}
_PREVIEW_BYTES = 240
_DEEPEST_INDENT = 16
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_PICTURES = {code: 0x2400 + code for code in range(32) if chr(code) not in "\t\n\r"} | {127: 0x2421}
_PRINTABLE = bytes(code if 32 <= code < 127 else ord(".") for code in range(256))
_TOKEN = re.compile(
    r'(?P<name>"(?:[^"\\]|\\.)*+")\s*+:|(?P<string>"(?:[^"\\]|\\.)*+"?)|(?P<empty>\{\s*+\}|\[\s*+\])'
    r"|(?P<open>[\[{])|(?P<close>[\]}])|(?P<comma>,)|(?P<word>[a-z]+)|(?P<number>[-+.\deE]+)"
)


class Shown(NamedTuple):
    view: View
    views: list[View]
    """Those that suit this payload, best first."""
    html: Markup
    nbytes: int


def as_text(payload: bytes, most: int) -> str | None:
    """The start of a payload, if that is UTF-8."""
    try:
        return codecs.getincrementaldecoder("utf-8")().decode(payload[:most], len(payload) <= most)
    except UnicodeDecodeError:
        return None


def survives_editing(text: str) -> bool:
    """A browser's text box changes carriage returns, and hides control characters."""
    return "\r" not in text and not _CONTROL.search(text)


def preview(message: Message) -> str | None:
    """One line of text, or None for a payload that is empty, binary or was not read."""
    text = as_text(message.payload, _PREVIEW_BYTES)
    return text.translate(_PICTURES) + "…" * (message.size > _PREVIEW_BYTES) if text else None


def _is_json(payload: bytes) -> bool:
    try:
        msgspec.json.decode(payload, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def _highlighted(text: str) -> Iterator[str]:
    """`text` is valid JSON, or the start of it."""
    depth = 0
    for found in _TOKEN.finditer(text):
        kind = str(found.lastgroup)
        token = found[kind]
        depth += (kind == "open") - (kind == "close")
        if kind in ("open", "comma", "close"):
            line = "\n" + "  " * min(depth, _DEEPEST_INDENT)
            yield line + token if kind == "close" else token + line
        elif kind == "empty":
            yield token[0] + token[-1]
        else:
            yield f'<span class="json-{kind}">{escape(token)}</span>{": " * (kind == "name")}'


def _hex_dump(payload: bytes) -> str:
    rows = ((at, payload[at : at + 16]) for at in range(0, len(payload), 16))
    return "\n".join(
        f"{at:08x}  {row[:8].hex(' '):23}  {row[8:].hex(' '):23}  "
        + row.translate(_PRINTABLE).decode()
        for at, row in rows
    )


def show(payload: bytes, asked: View | None) -> Shown:
    views: list[View] = ["hex", "text"]
    if (text := as_text(payload, SHOWN_BYTES["text"])) is not None:
        views = ["json", "text", "hex"] if _is_json(payload) else ["text", "hex"]
    view = asked if asked in views else views[0]
    start = payload[: SHOWN_BYTES[view]]
    if view == "json":
        html = Markup("".join(_highlighted(start.decode(errors="ignore"))))
    elif view == "hex":
        html = escape(_hex_dump(start))
    else:
        html = escape((text or start.decode(errors="replace")).translate(_PICTURES))
    return Shown(view, views, html, len(start))
