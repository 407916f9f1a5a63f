"""The process that owns the store root and answers requests."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading

import gevent
from flask import Flask
from gevent.event import Event
from granian.wsgi._impl import _gevent as granian_gevent

from bus_core.bus import Bus
from bus_core.errors import BusError
from bus_core.log import duckfile
from bus_core.settings import Settings
from bus_core.threads import begin

from .app import create_app

logger = logging.getLogger("bus_core.server")


def start(settings: Settings, pipeline_token: str | None) -> Flask:
    threading.Thread(target=_die_with_parent, daemon=True).start()
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("bus_core").setLevel(settings.log_level.upper())
    # The journal's and the archiver's threads need the GIL often and briefly.
    sys.setswitchinterval(0.0005)
    gevent.config.track_greenlet_tree = False  # It records a stack for each request.
    vars(granian_gevent)["_spawn"] = begin  # It would make a greenlet for each request.
    duckfile.pool_blocks()
    try:
        bus = Bus(settings)
    except BusError as error:
        sys.exit(f"Error: {error}")
    if pipeline_token:
        bus.tokens.admit_pipeline(pipeline_token)
    app = create_app(bus)
    gc.freeze()
    gevent.spawn(_stop_on_signal, bus)
    bus.start_system_topics()
    if settings.idle_exit:
        gevent.spawn(_stop_when_idle, bus, settings.idle_exit)
    logger.info("Serving %s at %s", settings.root, settings.url)
    return app


def _die_with_parent() -> None:
    """Granian's worker would outlive a killed supervisor. All that was acknowledged is on disk."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _stop_when_idle(bus: Bus, patience: float) -> None:
    counters, answered = bus.metrics.counters, -1
    while counters.requests or answered != counters.answers.total():
        answered = counters.answers.total()
        gevent.sleep(patience)
    os.kill(os.getppid(), signal.SIGTERM)


def _stop_on_signal(bus: Bus) -> None:
    """Runs once Granian has set its handlers, and goes before them."""
    asked = Event()
    stop_granian = signal.getsignal(signal.SIGTERM)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        gevent.signal_handler(number, asked.set)
    asked.wait()
    try:
        bus.stop()
        gevent.sleep(0.1)
        gevent.idle()  # The readers that were woken have now been answered.
        bus.close()
        logger.info("Stopped")
    finally:
        if callable(stop_granian):
            stop_granian(signal.SIGTERM, None)
