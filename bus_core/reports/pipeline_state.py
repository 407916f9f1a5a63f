"""What `bus up`'s supervisor says of its Airflow, in a file that the admin UI reads."""

import fcntl
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from bus_core import codec

FOLDER = "airflow"
STATE_FILE, LOCK_FILE = f"{FOLDER}/pipeline.json", f"{FOLDER}/lock"
Stage = Literal["starting", "running", "failed"]


class PipelineState(Struct):
    state: Stage
    url: Annotated[str, Meta(pattern=r"^(https?://|$)")]
    detail: str


def _is_supervised(root: Path) -> bool:
    with (root / LOCK_FILE).open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def pipeline_state(root: Path) -> PipelineState | None:
    """None with no pipeline. A power loss leaves the file behind, but not its lock."""
    try:
        found = codec.from_json((root / STATE_FILE).read_bytes(), PipelineState)
        return found if found.state == "failed" or _is_supervised(root) else None
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        return PipelineState("failed", "", f"Its state cannot be read: {error}.")
