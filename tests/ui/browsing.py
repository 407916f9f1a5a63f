"""What a person does on any page."""

from playwright.sync_api import expect


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def answer(page, name):
    """Presses a button of the open dialog."""
    press(page.locator("dialog[open]"), name)


def told(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path().read_bytes()


def figure(page, label):
    return page.locator(".stat", has=page.get_by_text(label, exact=True)).locator("dd").first
