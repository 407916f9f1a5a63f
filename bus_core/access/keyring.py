"""Makes, lists and revokes a store root's tokens, from outside its server, running or not."""

import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct

from bus_core import codec, disk
from bus_core.access.grants import parse_grants
from bus_core.access.secret import digest, new_secret
from bus_core.errors import ConflictError, InvalidRequestError, NotFoundError
from bus_core.log.state import STATE_FILE, connect
from bus_core.statements import statements
from bus_core.times import Time

SQL = statements("tokens")
FRESH_SECONDS = 0.05
"""A server trusts what it has read for this long, so a change is in force after as long."""
HOW_TO_MAKE_ONE = "bus token create NAME --allow admin --store-root"
_NAME = re.compile(r"\w[\w.@-]{0,63}", re.ASCII)


class TokenInfo(Struct):
    name: str
    allow: list[str]
    created_time: Time


@contextmanager
def _opened(root: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(connect(root)) as state:
            yield state
    except sqlite3.Error as error:
        raise disk.failure(error) from error


def _change(root: Path, statement: str, values: Sequence[object]) -> bool:
    with _opened(root) as state:
        changed = state.execute(SQL[statement], values).rowcount
    time.sleep(FRESH_SECONDS)
    return bool(changed)


def is_bus(root: Path) -> bool:
    return (root / STATE_FILE).exists()


def create(root: Path, name: str, grants: Sequence[str]) -> str:
    """The secret, which is not kept."""
    if not _NAME.fullmatch(name):
        raise InvalidRequestError("A token's name has 1 to 64 letters, digits and `_.@-`.")
    parse_grants(grants)
    disk.make_folder(root)
    disk.make_private(root)
    secret = new_secret()
    row = (digest(secret), name, codec.to_json(list(grants)).decode(), time.time_ns())
    if not _change(root, "add_token", row):
        raise ConflictError(f"There is a token named {name!r}. Revoke it, or choose another name.")
    return secret


def listed(root: Path) -> list[TokenInfo]:
    if not is_bus(root):
        return []
    with _opened(root) as state:
        return [
            TokenInfo(name, codec.from_json(grants, list[str]), Time(created_ns))
            for _, name, grants, created_ns, revoked in state.execute(SQL["tokens"])
            if not revoked
        ]


def revoke(root: Path, name: str) -> None:
    if not (is_bus(root) and _change(root, "revoke_token", (time.time_ns(), name))):
        raise NotFoundError(f"There is no token named {name!r} in {root}; see `bus token list`.")
