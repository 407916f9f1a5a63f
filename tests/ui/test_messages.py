import base64
import json
import re

import pytest
from playwright.sync_api import expect

from tests.ui.browsing import downloaded, press, told

pytestmark = pytest.mark.xdist_group("ui")
LONG_NUMBER = '{"id":1712238412889623552}'


def previews(page):
    return page.locator("[data-message] .preview")


def published_seq(page):
    told(page, "Published.")
    return int(page.url.rpartition("/")[2])


def test_messages_are_filtered_through_the_url_and_paged_newest_first(page, site):
    site.publish(
        *(
            {"topic": f"browse.{n % 2}", "key": f"k{n % 3}", "tags": {"ten": str(n // 10)}}
            | {"text": str(n)}
            for n in range(70)
        )
    )
    page.goto("ui/messages?topic=browse.*")
    expect(previews(page)).to_have_text([str(n) for n in range(69, 19, -1)])
    press(page, "Show older messages")
    expect(previews(page)).to_have_text([str(n) for n in range(69, -1, -1)])

    page.get_by_label("Tag").fill("ten:3")
    page.get_by_label("Key").fill("k0")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"\?topic=browse\.\*&tag=ten%3A3&key=k0$"))
    expect(previews(page)).to_have_text(["39", "36", "33", "30"])
    exported = downloaded(page, page.get_by_role("link", name="Export")).splitlines()
    assert [json.loads(line)["text"] for line in exported] == ["30", "33", "36", "39"]


def test_times_are_shown_and_typed_in_the_chosen_zone(page, site):
    seq = site.publish({"topic": "zoned", "event_time": "2027-01-01T20:00:00.123456789Z"})
    page.goto(f"ui/messages/{seq}")
    expect(page.locator("time").first).to_have_text("2027-01-01 20:00:00.123456789")
    page.get_by_label("Times").select_option("Local")
    expect(page.locator("time").first).to_have_text("2027-01-02 01:30:00.123456789")

    page.goto("ui/messages?topic=zoned")
    page.get_by_label("Until").fill("2001-02-03 04:05")
    press(page, "Filter")
    expect(page.get_by_label("Until")).to_have_value("2001-02-03T04:05:00+05:30")
    expect(page.get_by_text("No message matches.")).to_be_visible()


def test_a_paused_tail_stands_still_and_then_catches_up(page, site):
    page.goto("ui/messages?topic=tail")
    press(page, "Live tail")
    expect(page).to_have_url(re.compile("live=true"))
    site.publish({"topic": "tail", "text": "one"}, {"topic": "not.tail", "text": "other"})
    expect(previews(page)).to_have_text(["one"])

    press(page, "Pause")
    site.publish({"topic": "tail", "text": "two"}, {"topic": "tail", "text": "three"})
    page.wait_for_timeout(1500)
    expect(previews(page)).to_have_text(["one"])
    press(page, "Live tail")
    expect(previews(page)).to_have_text(["three", "two", "one"])


def test_a_flooded_tail_says_what_it_passed_over_and_keeps_a_bounded_page(page, site):
    page.goto("ui/messages?topic=flood&live=true")
    for burst in range(10):
        site.publish(*({"topic": "flood", "text": f"{burst}.{n}"} for n in range(60)))
        expect(previews(page).first).to_have_text(f"{burst}.59")
    expect(page.get_by_text("keeps only its newest rows")).to_be_visible()
    assert previews(page).count() < 500
    page.get_by_role("link", name="Browse what was passed over").first.click()
    expect(previews(page)).to_have_text([f"9.{n}" for n in range(9, -1, -1)])


def test_a_long_number_keeps_every_digit_in_the_api_the_ui_and_the_export(page, site):
    page.goto("ui/publish")
    page.get_by_label("Topic").fill("digits")
    page.get_by_label("Payload", exact=True).fill(LONG_NUMBER)
    page.keyboard.press("Control+Enter")
    first = published_seq(page)
    expect(page.locator("#payload")).to_have_text('{ "id": 1712238412889623552 }')
    page.get_by_role("link", name="Edit and resend").click()
    press(page, "Publish")
    assert published_seq(page) > first

    assert site.fetch("GET", "/v1/messages", topic="digits").decode().count(LONG_NUMBER) == 2
    page.goto("ui/messages?topic=digits")
    expect(previews(page)).to_have_text([LONG_NUMBER] * 2)
    exported = downloaded(page, page.get_by_role("link", name="Export"))
    assert exported.decode().count(f'"data":{LONG_NUMBER}') == 2
    page.goto("ui/sql?sql=SELECT data, (data->'id')::BIGINT FROM messages WHERE topic = 'digits'")
    press(page, "Run")
    expect(page.locator("#result td")).to_have_text([LONG_NUMBER, "1712238412889623552"] * 2)


@pytest.mark.parametrize("payload", [b"\nfirst\r\nsecond\0", b"\n\n\xc3\xa9 "])
def test_resending_changes_only_what_was_edited(page, site, payload):
    kept = {"key": "a\nb", "tags": {"x:y": "\n1"}, "event_time": "2027-01-01T00:00:00.000000001Z"}
    encoded = base64.b64encode(payload).decode()
    seq = site.publish({"topic": "resend", "id": encoded, "base64": encoded, **kept})
    page.goto(f"ui/publish?resend={seq}")
    page.get_by_label("Topic").fill(f"resend.{seq}")
    press(page, "Add a tag")
    page.keyboard.type("again")
    page.get_by_label("Tag value").last.fill("yes")
    press(page, "Publish")
    assert site.fetch("GET", f"/v1/messages/{published_seq(page)}") == payload
    [copy] = site.read(f"resend.{seq}")
    assert {name: copy[name] for name in kept} == kept | {"tags": {"x:y": "\n1", "again": "yes"}}
    assert "id" not in copy


def test_a_refused_publish_says_why_and_keeps_the_form(page, site, tmp_path):
    (tmp_path / "upload").write_bytes(bytes(range(256)))
    page.goto("ui/publish?topic=no*stars")
    page.get_by_label("A file").check()
    page.get_by_label("Payload file").set_input_files(tmp_path / "upload")
    press(page, "Publish")
    expect(page.get_by_role("alert")).to_contain_text("may not hold '*'")
    page.get_by_label("Topic").fill("upload")
    press(page, "Publish")
    assert site.fetch("GET", f"/v1/messages/{published_seq(page)}") == bytes(range(256))
    expect(page.locator("#payload")).to_contain_text("00000040  40 41 42")


def test_a_16_mib_message_is_shown_in_part_and_resent_whole(page, site):
    payload = b"[" + b"1234567," * (2**21 - 1) + b"123456]"
    assert len(payload) == 16 << 20
    seq = site.call("POST", "/v1/topics/huge", payload)["seq"]
    assert len(page.goto("ui/messages?topic=huge").body()) < 20_000
    page.get_by_role("link", name=str(seq), exact=True).click()
    expect(page.get_by_text("This is the first 64 KiB of 16 MiB")).to_be_visible()
    page.get_by_role("link", name="Hex").click()
    expect(page.locator("#payload")).to_contain_text("00000000  5b 31 32")
    page.get_by_role("link", name="Edit and resend").click()
    press(page, "Publish")
    assert site.fetch("GET", f"/v1/messages/{published_seq(page)}") == payload
