"""Finds the peers' programs. Run as a module, it fetches the missing ones into the environment."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(sys.prefix, "peers")
_FROM_CONDA = ("redis-server", "ntfy")
_FROM_DEBIAN = "nats-server"


def _find(name: str) -> str | None:
    folders = [*os.get_exec_path(), FOLDER / "bin", FOLDER / "usr/sbin", FOLDER / "usr/bin"]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def program(name: str) -> str:
    if not (path := _find(name)):
        source = "conda-forge" if name in _FROM_CONDA else "Debian or conda-forge"
        raise SystemExit(f"Install {name} ({source} has it) on the PATH, or pass --alone.")
    return path


def fetch() -> None:
    """Needs no root: Debian's package is only unpacked."""
    missing = [name for name in _FROM_CONDA if not _find(name)]
    if missing and shutil.which("micromamba"):
        (FOLDER / "conda-meta").mkdir(parents=True, exist_ok=True)
        (FOLDER / "conda-meta/history").touch()
        install = ["micromamba", "install", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*install, "--prefix", str(FOLDER), *missing], check=False)
    if not _find(_FROM_DEBIAN) and shutil.which("apt-get"):
        with tempfile.TemporaryDirectory() as scratch:
            subprocess.run(["apt-get", "-qq", "download", _FROM_DEBIAN], cwd=scratch, check=False)
            for package in Path(scratch).glob("*.deb"):
                subprocess.run(["dpkg", "--extract", package, FOLDER], check=True)
    for name in (*_FROM_CONDA, _FROM_DEBIAN):
        program(name)


if __name__ == "__main__":
    fetch()
