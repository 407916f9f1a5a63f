"""HTTP for the blocking client: kept-alive connections, safe across threads and forks."""

import http.client
import os
import select
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from bus_core.client.directory import Directory
from bus_core.client.endpoint import Endpoint
from bus_core.client.protocol import Call


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: str, directory: Directory | None) -> None:
        super().__init__("localhost")
        self._path = path
        self._directory = directory

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        if self._directory and self.sock.connect_ex(self._path) == 0:
            return
        if self._directory:
            self._directory.ensure_server()
        self.sock.connect(self._path)


class Transport:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self._endpoint = endpoint
        self._parts = urlsplit(endpoint.url)
        self._prefix = "" if endpoint.socket_path else self._parts.path
        self._headers = endpoint.headers
        self._timeout = timeout
        self._idle: dict[int, list[http.client.HTTPConnection]] = {}

    def _open(self) -> http.client.HTTPConnection:
        if path := self._endpoint.socket_path:
            return _UnixConnection(path, self._endpoint.directory)
        host, timeout = self._parts.netloc, min(self._timeout, 10)
        if tls := self._endpoint.tls:
            return http.client.HTTPSConnection(host, timeout=timeout, context=tls)
        return http.client.HTTPConnection(host, timeout=timeout)

    def _connection(self, idle: list[http.client.HTTPConnection]) -> http.client.HTTPConnection:
        try:
            connection = idle.pop()
        except IndexError:
            return self._open()
        if connection.sock:
            # An idle connection is readable only if the server has closed it.
            poller = select.poll()
            poller.register(connection.sock, select.POLLIN)
            if poller.poll(0):
                connection.close()
        return connection

    @contextmanager
    def exchange(self, call: Call[Any]) -> Iterator[http.client.HTTPResponse]:
        """The response must be read to its end."""
        idle = self._idle.setdefault(os.getpid(), [])
        connection = self._connection(idle)
        try:
            if not connection.sock:
                connection.connect()
            connection.sock.settimeout(self._timeout + call.wait)
            try:
                target = self._prefix + call.target
                connection.request(call.method, target, call.body, self._headers | call.headers)
            except (ConnectionError, ssl.SSLEOFError):
                pass  # The server may have refused the body early, and said why.
            yield connection.getresponse()
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | http.client.HTTPException):
                raise self._endpoint.unreachable(error) from error
            raise
        idle.append(connection)

    def close(self) -> None:
        for connection in self._idle.pop(os.getpid(), []):
            connection.close()
