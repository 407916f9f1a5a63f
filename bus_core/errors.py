"""The catalogue of errors. The server answers with these, and the client raises the same ones."""

import traceback
from collections.abc import Sequence
from typing import ClassVar

import msgspec

from bus_core.message import Draft

CATALOGUE: dict[str, type["BusError"]] = {}


class Problem(msgspec.Struct, omit_defaults=True):
    """The `application/problem+json` body of an error."""

    code: str
    status: int
    title: str
    detail: str
    position: int | None = None
    field: str | None = None


class BusError(Exception):
    """Something went wrong inside the server."""

    code: ClassVar[str] = "internal_error"
    status: ClassVar[int] = 500

    def __init__(self, detail: str, position: int | None = None, field: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.position = position
        self.field = field

    def __init_subclass__(cls, code: str, status: int) -> None:
        cls.code, cls.status = code, status
        CATALOGUE[code] = cls

    @property
    def retryable(self) -> bool:
        return self.status in (429, 503)

    def problem(self) -> Problem:
        title = (type(self).__doc__ or "").rstrip(".")
        return Problem(self.code, self.status, title, self.detail, self.position, self.field)

    @staticmethod
    def of(problem: Problem) -> "BusError":
        kind = CATALOGUE.get(problem.code, BusError)
        return kind(problem.detail, problem.position, problem.field)


CATALOGUE[BusError.code] = BusError


class InvalidRequestError(BusError, ValueError, code="invalid_request", status=400):
    """The request is not valid."""


class InvalidMessageError(BusError, ValueError, code="invalid_message", status=400):
    """A message is not valid."""

    @classmethod
    def at(cls, position: int, field: str | None, cause: str) -> "InvalidMessageError":
        where = f"The message at position {position} (from 0)"
        if field:
            where += f", field `{field}`"
        return cls(f"{where}: {cause.rstrip('.')}. Nothing was stored.", position, field)


class InvalidPatternError(BusError, ValueError, code="invalid_pattern", status=400):
    """A topic pattern is not valid."""


class InvalidSqlError(BusError, code="invalid_sql", status=400):
    """The SQL query is wrong or not allowed."""


class LimitReachedError(BusError, code="limit_reached", status=400):
    """The request goes past a limit of this bus."""


class UnauthorizedError(BusError, code="unauthorized", status=401):
    """A valid token is needed."""


class ForbiddenError(BusError, code="forbidden", status=403):
    """The caller may not do this."""


class NotFoundError(BusError, code="not_found", status=404):
    """There is no such thing."""


class MethodNotAllowedError(BusError, code="method_not_allowed", status=405):
    """The path does not take this method."""


class RequestTimeoutError(BusError, code="request_timeout", status=408):
    """The request's body did not arrive in time."""


class ConflictError(BusError, code="conflict", status=409):
    """The request does not fit the present state."""


class TopicSeqMismatchError(BusError, code="topic_seq_mismatch", status=409):
    """The topic is not at the expected topic_seq."""


class StaleBatchError(BusError, code="stale_batch", status=409):
    """The producer's batch number is too old."""


class ForeignCursorError(BusError, code="foreign_cursor", status=409):
    """The cursor is not from this bus's history."""


class DayNotOverError(BusError, code="day_not_over", status=409):
    """The day is not over."""


class TooLargeError(BusError, code="too_large", status=413):
    """The request or a message is too large."""


class UnsupportedEncodingError(BusError, code="unsupported_encoding", status=415):
    """The body's Content-Encoding is not supported."""


class StoreFullError(BusError, code="store_full", status=429):
    """The store is at its limit."""


class TooManyWaitersError(BusError, code="too_many_waiters", status=429):
    """Too many readers are waiting."""


class FileDamagedError(BusError, code="file_damaged", status=500):
    """A file that is needed is damaged or missing."""


class NewerFormatError(BusError, code="newer_format", status=500):
    """The data was written by a newer version of bus-core."""


class OverloadedError(BusError, code="overloaded", status=503):
    """The server cannot take more work now."""


class ShuttingDownError(BusError, code="shutting_down", status=503):
    """The server is stopping."""


class DiskFullError(BusError, code="disk_full", status=503):
    """The disk is full."""


class StorageFailedError(BusError, code="storage_failed", status=503):
    """The disk failed a read or a write."""


class NotReadyError(BusError, code="not_ready", status=503):
    """The server is not ready."""


class UnreachableError(BusError, code="unreachable", status=503):
    """The client cannot reach the server."""


class UntrustedServerError(BusError, code="untrusted_server", status=500):
    """The client does not trust the server's certificate."""


class NotStoredError(BusError, code="not_stored", status=500):
    """The client's producer could not store some messages."""

    drafts: Sequence[Draft] = ()


class CannotStartError(BusError, code="cannot_start", status=500):
    """The server cannot start with these settings."""


def origin(error: BaseException) -> str:
    """For the log, where a fault arose. Its own text may quote a payload or a token."""
    return f"{type(error)}\n{''.join(traceback.format_tb(error.__traceback__))}".rstrip()
