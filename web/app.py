"""Builds the Flask app for a bus."""

import importlib
import logging
import pkgutil

from flask import Blueprint, Flask, Response, request
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound
from werkzeug.routing import BaseConverter

from bus_core import wire
from bus_core.bus import Bus
from bus_core.errors import (
    BusError,
    InvalidRequestError,
    MethodNotAllowedError,
    NotFoundError,
    origin,
)

from . import api, ui
from .cors import Cors
from .door import Door, Rule
from .flight import Flight
from .incoming import accepted
from .lean import LeanFlask
from .metered import Metered
from .outgoing import problem
from .prefix import under_prefix
from .routes import ROUTES
from .streams import try_again

logger = logging.getLogger(__name__)


class _TopicConverter(BaseConverter):
    """The whole rest of the path, slashes and all."""

    regex = r"[\s\S]+"
    part_isolating = False


def _answer_error(error: Exception) -> Response:
    if isinstance(error, BusError):
        is_stream = accepted(request.environ, (wire.JSON, wire.EVENTS)) == wire.EVENTS
        return try_again(error) if error.retryable and is_stream else problem(error)
    if isinstance(error, NotFound):
        return problem(NotFoundError("There is no such path; /openapi.json lists them."))
    if isinstance(error, MethodNotAllowed):
        allowed = ", ".join(sorted(error.valid_methods or ()))
        response = problem(MethodNotAllowedError(f"This path takes {allowed}."))
        response.headers["Allow"] = allowed
        return response
    if isinstance(error, HTTPException):
        return problem(InvalidRequestError(error.description or error.name))
    logger.error("%s %s failed: %s", request.method, request.url_rule, origin(error))
    return problem(BusError("This is a fault in bus-core. The server's log has the details."))


def create_app(bus: Bus) -> Flask:
    app = LeanFlask(__name__)
    app.url_map.merge_slashes = False
    app.url_map.converters["topic"] = _TopicConverter
    app.register_error_handler(Exception, _answer_error)
    for module in pkgutil.iter_modules(api.__path__):
        importlib.import_module(f"{api.__name__}.{module.name}")
    blueprint, door = Blueprint("api", __name__), Door(bus)
    app.before_request(door.admit)
    for route in ROUTES:
        door.rules[f"api.{route.view.__name__}"] = Rule(route.action)
        blueprint.add_url_rule(
            route.path, route.view.__name__, route.bind(bus), methods=[route.method]
        )
    if bus.settings.cors_origins:
        blueprint.after_request(Cors(door.sites).allow)
    app.register_blueprint(blueprint)
    ui.register(app, bus, door)
    metered = Metered(Flight(app.wsgi_app, bus.settings), bus.metrics.counters)
    app.wsgi_app = under_prefix(metered, bus.settings.url_prefix)  # type: ignore[assignment]
    return app
