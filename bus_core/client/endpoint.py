"""Where a client connects."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from bus_core.client.directory import Directory
from bus_core.errors import InvalidRequestError, UnreachableError

DEFAULT_URL = "http://127.0.0.1:42000"


@dataclass(frozen=True)
class Endpoint:
    url: str
    headers: dict[str, str]
    directory: Directory | None

    @classmethod
    def of(cls, where: str | os.PathLike[str] | None, token: str | None) -> "Endpoint":
        where = where or os.environ.get("BUS_URL") or DEFAULT_URL
        token = token or os.environ.get("BUS_TOKEN")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if isinstance(where, str):
            if re.match(r"(?i:https?)://[^/]|unix:/", where):
                return cls(where.rstrip("/"), headers, None)
            if "://" in where or re.fullmatch(r"[^/]*:\d+/?", where):
                raise InvalidRequestError(
                    f"{where!r} is not a URL like {DEFAULT_URL}, nor a folder."
                )
        directory = Directory(Path(where))
        return cls(directory.url, headers, directory)

    @property
    def socket_path(self) -> str | None:
        return self.url.removeprefix("unix:") if self.url.startswith("unix:") else None

    def unreachable(self, error: BaseException) -> UnreachableError:
        cause = getattr(error, "strerror", None) or str(error) or "no answer in time"
        return UnreachableError(
            f"Cannot reach a bus at {self.url} ({cause}). Is `bus up` or `bus serve` running?"
        )
