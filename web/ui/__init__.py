"""The admin UI."""

from flask import Blueprint, Flask

from bus_core.bus import Bus


def register(app: Flask, _bus: Bus) -> None:
    app.register_blueprint(Blueprint("ui", __name__))
