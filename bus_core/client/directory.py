"""A bus with nothing to start: the first caller starts a server on a private Unix socket."""

import fcntl
import hashlib
import os
import socket
import stat
import subprocess
import sys
import threading
import time
from pathlib import Path

from bus_core import disk
from bus_core.errors import CannotStartError, UnreachableError

IDLE_EXIT = "60s"
_LONGEST_SOCKET_PATH = 100
_START_PATIENCE = 120


def _private_folder() -> Path:
    # Not TMPDIR, which differs between callers.
    folder = Path(f"/tmp/bus-core-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise CannotStartError(f"{folder} is not private to this user. Remove it.")
    return folder


class Directory:
    def __init__(self, root: Path) -> None:
        self._root = root.expanduser().resolve()
        self._socket = self._root / "run" / "bus.sock"
        if len(bytes(self._socket)) > _LONGEST_SOCKET_PATH:
            name = hashlib.sha256(bytes(self._root)).hexdigest()[:32]
            self._socket = _private_folder() / f"{name}.sock"
        self.url = f"unix:{self._socket}"

    def _listens(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._socket)) == 0

    def ensure_server(self) -> None:
        """Callers take turns, so one starts it and the others find it."""
        try:
            disk.make_folder(self._root / "run")
            for name in ("start.lock", "server.log"):
                (self._root / "run" / name).touch(0o600)
            turn = (self._root / "run" / "start.lock").open("a")
        except OSError as error:
            raise CannotStartError(
                f"Cannot keep a bus in {self._root}: {error.strerror}."
            ) from None
        with turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            try:
                if not self._listens():
                    self._start()
            finally:
                fcntl.flock(turn, fcntl.LOCK_UN)  # Closing would not, after a fork in between.

    def _start(self) -> None:
        # Whoever happens to come first must not bring their own settings along.
        environ = {name: value for name, value in os.environ.items() if not name.startswith("BUS_")}
        environ["BUS_IDLE_EXIT"] = os.environ.get("BUS_IDLE_EXIT", IDLE_EXIT)
        flags = ["--address", self.url, "--store-root", str(self._root)]
        log_path = self._root / "run" / "server.log"
        with log_path.open("wb") as log:
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", "bus_core", "serve", *flags],
                cwd=self._root,
                env=environ,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        threading.Thread(target=server.wait, name="bus-reaper", daemon=True).start()
        deadline = time.monotonic() + _START_PATIENCE
        while b"Serving " not in log_path.read_bytes() and time.monotonic() < deadline:
            if server.returncode is not None:
                said = log_path.read_text().strip().removeprefix("Error: ")
                # The previous server may still be on its way out, or this one have been killed.
                passing = disk.ROOT_IN_USE in said or not said
                raise (UnreachableError if passing else CannotStartError)(
                    said or "The server died."
                )
            time.sleep(0.01)
