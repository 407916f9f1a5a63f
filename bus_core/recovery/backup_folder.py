"""A backup on disk: `backup.json`, and the files that it lists, each named by its checksum.

Replacing `backup.json` is the one step that turns one backup into the next. Until then nothing
that the old one lists is removed.
"""

import hashlib
from pathlib import Path, PurePosixPath

import msgspec

from bus_core import codec, disk
from bus_core.errors import FileDamagedError, NewerFormatError, NotFoundError
from bus_core.recovery.bodies import Damage, Manifest, Part, Verified

FORMAT = 1
MANIFEST_FILE = "backup.json"
OWN_NAMES = {MANIFEST_FILE, f"{MANIFEST_FILE}.draft", "files", "lost+found"}


class _Signed(msgspec.Struct):
    sha256: str
    manifest: msgspec.Raw


class BackupFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = path / "files"

    def exists(self) -> bool:
        return (self.path / MANIFEST_FILE).exists()

    def file(self, part: Part) -> Path:
        return self.files / f"{part.sha256}{PurePosixPath(part.path).suffix}"

    def manifest(self) -> Manifest:
        path = self.path / MANIFEST_FILE
        try:
            signed = codec.from_json(path.read_bytes(), _Signed)
            if hashlib.sha256(signed.manifest).hexdigest() != signed.sha256:
                raise ValueError("its checksum is wrong")
            manifest = codec.from_json(bytes(signed.manifest), Manifest)
        except FileNotFoundError:
            raise NotFoundError(f"{self.path} holds no finished backup.") from None
        except ValueError as error:
            raise FileDamagedError(f"{path} is damaged: {error}.") from None
        if manifest.format > FORMAT:
            raise NewerFormatError(f"{path} has format {manifest.format}. Upgrade bus-core.")
        return manifest

    def commit(self, manifest: Manifest) -> None:
        """Its files must be on disk. Then those that it does not list are removed."""
        text = msgspec.json.format(codec.to_json(manifest))
        signed = _Signed(hashlib.sha256(text).hexdigest(), msgspec.Raw(text))
        disk.write(self.path / MANIFEST_FILE, codec.to_json(signed) + b"\n")
        for unused in set(self.files.iterdir()) - set(map(self.file, manifest.parts)):
            disk.remove(unused)

    def verify(self) -> Verified:
        with disk.locked(self.path, shared=True):
            parts = self.manifest().parts
            faults = ((part, disk.checksum_fault(self.file(part), part.sha256)) for part in parts)
            return Verified(len(parts), [Damage(p.path, f, p.sha256) for p, f in faults if f])
