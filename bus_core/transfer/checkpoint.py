"""How far an import has got, kept on the importing machine.

A checkpoint is on disk before its batch is sent, and one batch is in flight at a time. So the
records before `start` are stored, those from `end` on are not, and the server knows by `producer`
and `batch` whether those between are.
"""

import fcntl
import hashlib
import os
import secrets
import zlib
from pathlib import Path
from typing import Self

import msgspec

from bus_core import disk
from bus_core.errors import ConflictError, InvalidRequestError


def digest(records: list[bytes], before: int = 0) -> int:
    """Runs on from `before`, and is the same however the records are cut into batches."""
    return zlib.crc32(b"\n".join([*records, b""]), before)


class Checkpoint(msgspec.Struct, frozen=True, kw_only=True):
    # With a name of this form, the server keeps the latest answer for good, and for any token.
    producer: str = msgspec.field(default_factory=lambda: f"lasting:{secrets.token_hex(16)}")
    batch: int = 0
    start: int = 0
    end: int = 0
    first: int
    """The digest of the first record."""
    through: int = 0
    """The digest of the records before `end`."""
    epoch: int
    finished: bool = False


class CheckpointFile:
    """Held by one import at a time."""

    def __init__(self, identity: object) -> None:
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
        name = hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]
        self._path = state / "bus-core" / "imports" / f"{name}.json"
        self._lock_path = self._path.with_suffix(".lock")

    def __enter__(self) -> Self:
        try:
            disk.make_folder(self._path.parent)
            self._lock = self._lock_path.open("a")
        except OSError as error:
            raise InvalidRequestError(
                f"Cannot keep the import's progress in {self._path.parent}: {error.strerror}. "
                "Set XDG_STATE_HOME to a folder that you can write to."
            ) from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(self._lock.fileno()), self._lock_path.stat()):
                raise FileNotFoundError
        except (BlockingIOError, FileNotFoundError):
            self._lock.close()
            raise ConflictError("The same import is running in another process.") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._lock_path.unlink()
        self._lock.close()

    def load(self) -> Checkpoint | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=Checkpoint)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError:
            raise ConflictError(f"{self._path} is damaged. --again imports everything.") from None

    def save(self, checkpoint: Checkpoint) -> None:
        if checkpoint.end:
            disk.write(self._path, msgspec.json.encode(checkpoint))
        else:
            disk.remove(self._path)
