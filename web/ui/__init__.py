"""The admin UI. Its routes only show; its pages change things by calling the JSON API."""

import importlib
import pkgutil

from flask import Blueprint, Flask
from jinja2 import StrictUndefined

from bus_core.access.caller import CALLER
from bus_core.bus import VERSION, Bus
from bus_core.errors import BusError

from ..door import Door, Rule
from . import views
from .formats import FILTERS
from .login import register_login
from .pages import PAGES, here, protect, show_problem


def register(app: Flask, bus: Bus, door: Door) -> None:
    for module in pkgutil.iter_modules(views.__path__):
        importlib.import_module(f"{views.__name__}.{module.name}")
    blueprint = Blueprint("ui", __name__, "static", "/ui/static", "templates")
    for page in PAGES:
        blueprint.add_url_rule(page.path, page.view.__name__, page.bind(bus))
        door.rules[f"ui.{page.view.__name__}"] = Rule(page.action, page.linkable)
    register_login(blueprint, bus, door)
    blueprint.register_error_handler(BusError, show_problem)
    blueprint.after_request(protect)
    app.register_blueprint(blueprint)
    templates = app.jinja_env
    templates.undefined = StrictUndefined
    templates.trim_blocks = templates.lstrip_blocks = True
    templates.filters.update(FILTERS)
    templates.globals.update(version=VERSION, here=here, token_name=lambda: CALLER.get().name)
