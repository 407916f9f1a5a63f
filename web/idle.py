"""Stops a server that nobody uses."""

import os
import signal
import time
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import gevent
from werkzeug.wsgi import ClosingIterator


class IdleExit:
    def __init__(self, app: WSGIApplication, patience: float) -> None:
        self._app = app
        self._busy = 0
        self._used = time.monotonic()
        gevent.spawn(self._watch, patience)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        self._busy += 1
        body: Iterable[bytes] = []
        try:
            body = self._app(environ, start_response)
        finally:
            if isinstance(body, list):
                self._done()
        return body if isinstance(body, list) else ClosingIterator(body, self._done)

    def _done(self) -> None:
        self._busy -= 1
        self._used = time.monotonic()

    def _watch(self, patience: float) -> None:
        while self._busy or time.monotonic() - self._used < patience:
            gevent.sleep(patience / 10)
        os.kill(os.getppid(), signal.SIGTERM)
