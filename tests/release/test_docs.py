"""Every route, setting and command is in the docs, and every link there leads somewhere."""

import re
from pathlib import Path

import click
import pytest
from bus_core.web.routes import ROUTES

from bus_core.cli.main import main
from bus_core.settings import Settings, StoreSettings
from bus_core.subscriptions.bodies import NamedSubscription

ROOT = Path(__file__).parents[2]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def without_parameters(text):
    return re.sub(r"<[\w:]+>", "<>", text)


def commands(group):
    context = click.Context(group)
    return {name: group.get_command(context, name) for name in group.list_commands(context)}


@pytest.mark.usefixtures("bus")
def test_every_route_is_in_the_list_of_routes():
    listed = re.findall(r"^\| `([A-Z]+ /\S*)`", PAGES[ROOT / "docs/api.md"], re.MULTILINE)
    served = [f"{route.method} {route.path}" for route in ROUTES]
    assert sorted(map(without_parameters, listed)) == sorted(map(without_parameters, served))


@pytest.mark.parametrize(
    ("kind", "page"),
    [(Settings, "settings"), (StoreSettings, "retention"), (NamedSubscription, "subscriptions")],
)
def test_every_setting_is_documented(kind, page):
    text = PAGES[ROOT / f"docs/{page}.md"]
    names = kind.__struct_encode_fields__
    assert [name for name in names if f"`{name}`" not in text and f"\n{name} = " not in text] == []


def test_every_command_is_documented():
    missing = []
    for name, command in commands(main).items():
        pages = "".join(text for text in PAGES.values() if re.search(rf"bus {name}\b", text))
        parts = commands(command) if isinstance(command, click.Group) else [""]
        missing += [
            f"bus {name} {part}"
            for part in parts
            if not re.search(rf"(`|bus {name} ?){part}\b", pages)
        ]
    assert missing == []


def test_the_readme_lists_every_page():
    assert [
        p.name for p in list(PAGES)[1:] if f"(docs/{p.name})" not in PAGES[ROOT / "README.md"]
    ] == []


def anchors(text):
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_between_pages_leads_somewhere():
    broken = []
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
            target = (page.parent / file).resolve() if file else page
            if not target.exists() or (anchor and anchor not in anchors(PAGES[target])):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
