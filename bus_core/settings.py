"""The server's settings: flags beat `BUS_*` variables, which beat `bus.toml`."""

import ipaddress
import os
import tomllib
from collections import Counter
from collections.abc import Mapping
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from bus_core import codec, days
from bus_core.errors import CannotStartError
from bus_core.patterns import Patterns, is_system
from bus_core.subscriptions.bodies import NamedSubscription
from bus_core.units import Age, Duration, Size

DEFAULT_FILE = Path("bus.toml")
Positive = Annotated[int, Meta(ge=1)]


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a store keeps."""

    retention: Age | None = None
    max_messages: Positive | None = None
    max_bytes: Size | None = None
    when_full: Literal["refuse", "drop_oldest"] = "refuse"
    drop_unacked: bool = False
    delete_when_acked: bool = False


class StoreSettings(Limits, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1, max_length=255)]
    topics: Annotated[tuple[str, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if is_system(self.name):
            raise ValueError("a store's name may not start with `!`")
        if "{" in self.name.replace("{topic}", "").replace("{root}", ""):
            raise ValueError("a store's name may hold only {topic} and {root} in braces")
        Patterns.parse(self.topics)

    def limits(self) -> Limits:
        return Limits(**{name: getattr(self, name) for name in Limits.__struct_fields__})


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    address: str = "127.0.0.1:42000"
    allowed_hosts: tuple[str, ...] = ()
    cors_origins: tuple[str, ...] = ()
    url_prefix: str = ""
    tls_cert: str | None = None
    tls_key: str | None = None
    store_root: str = "bus-data"
    utc_offset: str | None = None
    timezone: str | None = None
    retention: Age | None = None
    dedup_window: Duration = Duration(600)
    min_free_disk: Size = Size(256 << 20)
    max_file_size: Size = Size(1 << 30)
    max_message_size: Size = Size(16 << 20)
    max_request_size: Size = Size(64 << 20)
    max_bytes_in_flight: Size = Size(256 << 20)
    upload_timeout: Duration = Duration(60)
    max_waiters: Positive = 20_000
    max_topics: Positive = 1_000_000
    max_stores: Positive = 10_000
    sql_timeout: Duration = Duration(30)
    sql_memory: Size = Size(1 << 30)
    sql_max_rows: Positive = 100_000
    metrics_interval: Duration = Duration(5)
    idle_exit: Duration | None = None
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    rollup_folder: str | None = None
    rollup_functions: tuple[str, ...] = ()
    spark_master: str = "local[*]"
    spark_conf: dict[str, str] = {}
    airflow_port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    stores: tuple[StoreSettings, ...] = ()
    subscriptions: tuple[NamedSubscription, ...] = ()

    def __post_init__(self) -> None:
        if self.utc_offset and self.timezone:
            raise ValueError("set `utc_offset` or `timezone`, not both")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise ValueError("set both `tls_cert` and `tls_key`, or neither")
        if self.tls_cert and self.address.startswith("unix:"):
            raise ValueError("a Unix socket takes no `tls_cert`")
        for name, check in (
            ("address", parse_address),
            ("utc_offset", days.parse_offset),
            ("timezone", days.parse_timezone),
        ):
            if (value := getattr(self, name)) is not None:
                try:
                    check(value)
                except ValueError as error:
                    raise ValueError(f"{error} - at `$.{name}`") from None
        for name in ("max_file_size", "max_message_size", "max_request_size"):
            # Arrow addresses a column of one batch with 32 bits.
            most = 1 << (50 if name == "max_file_size" else 30)
            if not 0 < getattr(self, name) <= most:
                raise ValueError(f"expected 1 to {most} bytes - at `$.{name}`")
        for kind, named in (("stores", self.stores), ("subscriptions", self.subscriptions)):
            for name, count in Counter(each.name for each in named).items():
                if count > 1:
                    raise ValueError(f"two {kind} are named {name!r}; list all its topics in one")

    @property
    def root(self) -> Path:
        return Path(self.store_root).expanduser().absolute()

    @property
    def zone(self) -> tzinfo:
        if self.timezone:
            return days.parse_timezone(self.timezone)
        return days.parse_offset(self.utc_offset or "Z")

    @property
    def is_local(self) -> bool:
        """Whether this machine alone can reach the address."""
        address = parse_address(self.address)
        return isinstance(address, Path) or is_loopback(address[0])

    @property
    def url(self) -> str:
        """Where a client on this machine finds the server."""
        if isinstance(address := parse_address(self.address), Path):
            return self.address
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address[0], address[0])
        scheme = "https" if self.tls_cert else "http"
        return f"{scheme}://{f'[{host}]' if ':' in host else host}:{address[1]}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def parse_address(address: str) -> tuple[str, int] | Path:
    """A host and port, or the path of a Unix socket."""
    if address.startswith("unix:"):
        return Path(address.removeprefix("unix:"))
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError(f"{address!r} is not an address; write one like 127.0.0.1:42000")
    return {"": "0.0.0.0", "localhost": "127.0.0.1"}.get(host, host.strip("[]")), int(port)


def _from_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CannotStartError(f"Cannot read the settings in {path}: {error}") from None


def _from_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for field in msgspec.structs.fields(Settings):
        if value := environ.get(f"BUS_{field.name.upper()}"):
            is_list = isinstance(field.default, tuple)
            found[field.name] = [part.strip() for part in value.split(",")] if is_list else value
    return found


def load_settings(
    flags: Mapping[str, Any] | None = None,
    config: Path | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """Flags that are None are unset. Stores from flags come before those of the file."""
    config = config or (Path(environ["BUS_CONFIG"]) if environ.get("BUS_CONFIG") else None)
    config = config or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    merged: dict[str, Any] = {}
    settings = Settings()
    for source, given in (
        (str(config), _from_file(config) if config else {}),
        ("the BUS_* variables", _from_environment(environ)),
        ("the flags", {name: value for name, value in (flags or {}).items() if value is not None}),
    ):
        if given.keys() & {"utc_offset", "timezone"}:
            merged |= {"utc_offset": None, "timezone": None}
        if isinstance(given.get("stores"), list):
            given["stores"] = [*given["stores"], *merged.get("stores", ())]
        merged |= given
        try:
            settings = codec.convert(merged, Settings, strict=False)
        except msgspec.ValidationError as error:
            cause = (
                str(error).replace("`$.", "`").replace("Object contains unknown field", "Unknown")
            )
            raise CannotStartError(f"Wrong setting in {source}: {cause}") from None
    return settings
