"""The OpenAPI document and the docs say what the server does."""

import re
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
import schemathesis
from bus_core.web.api.publish import NamedMessageQuery
from bus_core.web.api.read import ReadQuery
from bus_core.web.routes import ROUTES

from bus_core.errors import CATALOGUE
from tests.http_api.recipes import DOCS

# Random waits would take minutes, and a stream has no end to check.
HOOKS = """
import schemathesis
from bus_core import wire

schemathesis.serializer.alias(
    [wire.PARQUET, wire.ARROW, wire.MSGPACK],
    wire.BYTES,
)

@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.query, dict) and "wait" in case.query:
        case.query["wait"] = 0
"""
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_schema_conformance"
)


def test_the_document_is_valid_and_has_every_route(bus):
    document = bus.call("GET", "/openapi.json")
    schemathesis.openapi.from_dict(document).validate()
    described = [
        each["operationId"] for path in document["paths"].values() for each in path.values()
    ]
    assert sorted(described) == sorted({route.view.__name__ for route in ROUTES})


def test_the_document_says_how_tokens_travel_and_what_needs_none(bus):
    document = bus.call("GET", "/openapi.json")
    assert set(document["components"]["securitySchemes"]) == {"bearer", "basic", "query"}
    free = [path for path, each in document["paths"].items() if "security" in each.get("get", ())]
    assert free == ["/healthz", "/readyz"]


def test_schemathesis_finds_no_500_and_no_answer_outside_the_schema(server, tmp_path):
    with server.client() as client:
        client.publish("0", {"n": 1}, key="k", tags={"a": "b"}, event_time="2027-01-02T03:04:05Z")
        client.publish("a", b"\xff")
        client.rotate()
    (tmp_path / "hooks.py").write_text(HOOKS)
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    options = ["--seed=1", "--max-examples=20", "--phases=coverage,fuzzing", f"--checks={CHECKS}"]
    options += ["--generation-database=none", "--suppress-health-check=all", "--no-color"]
    run = subprocess.run(
        [*command, *options],
        cwd=tmp_path,
        env={"SCHEMATHESIS_HOOKS": "hooks", "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr + server.log.read_text()
    selected, total = re.search(r"Selected: (\d+)/(\d+)", run.stdout).groups()
    assert selected == total


def test_the_docs_list_every_error_with_its_status():
    listed = re.findall(r"^\| `(\w+)` \| (\d+) \|", (DOCS / "errors.md").read_text(), re.MULTILINE)
    assert dict(listed) == {code: str(kind.status) for code, kind in CATALOGUE.items()}


@pytest.mark.parametrize(("page", "query"), [("publish", NamedMessageQuery), ("read", ReadQuery)])
def test_the_docs_list_every_parameter(page, query):
    first_cells = " ".join(
        re.findall(r"^\|(.*?)\|", (DOCS / f"{page}.md").read_text(), re.MULTILINE)
    )
    names = [field.encode_name for field in msgspec.structs.fields(query)]
    assert [name for name in names if f"`{name}`" not in first_cells] == []
