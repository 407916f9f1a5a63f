"""Where a client connects."""

import os
import re
import ssl
from dataclasses import dataclass, field
from http.client import BadStatusLine
from pathlib import Path

from bus_core.client.directory import Directory
from bus_core.errors import BusError, InvalidRequestError, UnreachableError, UntrustedServerError

DEFAULT_URL = "http://127.0.0.1:42000"
PINNED_CERTIFICATE = "BUS_PINNED_CERTIFICATE"
"""A variable with a URL and, below it, the one certificate to trust there, whatever it names."""


def _trusting(url: str, ca: str | os.PathLike[str] | None) -> ssl.SSLContext:
    pinned_url, _, pinned = os.environ.get(PINNED_CERTIFICATE, "").partition("\n")
    if url == pinned_url:
        context = ssl.create_default_context(cadata=pinned)
        context.check_hostname = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context
    ca = ca or os.environ.get("BUS_CA") or None
    try:
        return ssl.create_default_context(cafile=ca and Path(ca).expanduser())
    except OSError as error:
        raise InvalidRequestError(
            f"Cannot read certificates from {ca}: {error.strerror}."
        ) from None


@dataclass(frozen=True)
class Endpoint:
    url: str
    headers: dict[str, str] = field(repr=False)
    directory: Directory | None
    tls: ssl.SSLContext | None = None

    @classmethod
    def of(
        cls,
        where: str | os.PathLike[str] | None,
        token: str | None,
        ca: str | os.PathLike[str] | None = None,
    ) -> "Endpoint":
        where = where or os.environ.get("BUS_URL") or DEFAULT_URL
        token = (token or os.environ.get("BUS_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidRequestError("The token holds characters that no token has.")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        if isinstance(where, str):
            if re.match(r"(?i:https?)://[^/]|unix:/", where):
                tls = (
                    _trusting(where.rstrip("/"), ca) if where.lower().startswith("https:") else None
                )
                return cls(where.rstrip("/"), headers, None, tls)
            if "://" in where or re.fullmatch(r"[^/]*:\d+/?", where):
                raise InvalidRequestError(
                    f"{where!r} is not a URL like {DEFAULT_URL}, nor a folder."
                )
        directory = Directory(Path(where))
        return cls(directory.url, headers, directory)

    @property
    def socket_path(self) -> str | None:
        return self.url.removeprefix("unix:") if self.url.startswith("unix:") else None

    def unreachable(self, error: BaseException) -> BusError:
        if isinstance(error, ssl.SSLCertVerificationError):
            return UntrustedServerError(
                f"The certificate of {self.url} is not trusted ({error}). For a private one, "
                "set BUS_CA to its file, or to that of the authority that signed it."
            )
        if type(error) is BadStatusLine:
            return UnreachableError(
                f"{self.url} does not answer in HTTP. If the bus has TLS, use https://."
            )
        cause = getattr(error, "strerror", None) or str(error) or "no answer in time"
        return UnreachableError(
            f"Cannot reach a bus at {self.url} ({cause}). Is `bus up` or `bus serve` running?"
        )
