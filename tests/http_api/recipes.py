"""The examples in the docs, which the tests run as they are written."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language, url):
    text = (DOCS / page).read_text().replace("http://127.0.0.1:42000", url)
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert found
    return found


def recipe(language, url):
    [only] = examples("senders.md", language, url)
    return only
