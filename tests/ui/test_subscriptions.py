import pytest
from playwright.sync_api import expect

from tests.ui.browsing import answer, figure, press, told

pytestmark = pytest.mark.xdist_group("ui")


def test_a_subscription_is_created_moved_paused_changed_and_deleted(page, site):
    last = site.publish(*({"topic": "managed", "text": str(n)} for n in range(5)))
    page.goto("ui/subscriptions")
    press(page, "New subscription")
    page.get_by_label("Name", exact=True).fill("50% #1")
    page.get_by_label("Topic patterns").fill("managed\nre:also.+")
    answer(page, "Create")
    expect(figure(page, "Lag")).to_have_text("5")
    expect(page.locator("#upcoming .preview")).to_have_text(list("01234"))
    expect(page.locator(".chart .u-legend")).to_contain_text("Lag5")

    press(page, "Seek")
    page.get_by_label("New position").fill("soon")
    answer(page, "Move")
    expect(page.get_by_role("alert")).to_contain_text("not a place in the log")
    page.get_by_label("New position").fill(f"seq:{last - 1}")
    answer(page, "Move")
    told(page, "The lag is now 2 messages.")
    press(page, "Pause")
    told(page, "Paused.")
    press(page, "Settings")
    page.get_by_label("Ack timeout").fill("2min")
    answer(page, "Save")
    told(page, "Saved.")
    info = site.call("GET", "/v1/subscriptions/50%25%20%231")
    assert (info["lag"], info["paused"], info["ack_timeout"]) == (2, True, 120)
    assert info["topics"] == ["managed", "re:also.+"]

    press(page, "Delete")
    answer(page, "Delete")
    told(page, "Deleted.")
    assert b"50% #1" not in site.fetch("GET", "/v1/subscriptions")


def test_creating_does_not_overwrite_a_subscription_of_that_name(page, site):
    site.call("PUT", "/v1/subscriptions/taken", {"topics": ["mine"]})
    page.goto("ui/subscriptions")
    press(page, "New subscription")
    page.get_by_label("Name", exact=True).fill("taken")
    answer(page, "Create")
    expect(page.get_by_role("alert")).to_have_text("taken exists already.")
    assert site.call("GET", "/v1/subscriptions/taken")["topics"] == ["mine"]


def test_dead_letters_show_their_reasons_and_are_redriven_or_discarded(page, site):
    path = "/v1/subscriptions/failing"
    last = site.publish(*({"topic": "failing", "text": str(n)} for n in range(4)))
    site.call("PUT", path, {"topics": ["failing"], "ack_timeout": 600})
    *failed, _ = site.call("POST", f"{path}/receive", consumer="worker-1")["messages"]
    for each in failed:
        nack = {"receipts": [each["receipt"]], "dead": True, "reason": f"bad {each['text']}"}
        site.call("POST", f"{path}/nack", nack)
    for seq, standing in ((last, "worker-1 attempt 1 in flight"), (last - 1, "dead")):
        page.goto(f"ui/messages/{seq}")
        expect(page.locator("#standings tr", has_text="failing")).to_contain_text(standing)

    page.goto("")
    page.locator(".notice").get_by_role("link", name="failing").click()
    expect(page.locator("#consumers")).to_contain_text("worker-1")
    expect(page.locator(".reason")).to_have_text(["bad 2", "bad 1", "bad 0"])
    page.get_by_label(f"Select message {last - 2}").check()
    press(page, "Discard 1")
    answer(page, "Discard")
    told(page, "Discarded 1 dead letter.")
    press(page, "Redrive all")
    answer(page, "Redrive")
    told(page, "Redrove 2 dead letters.")
    expect(figure(page, "Dead letters")).to_have_text("0")
    assert [each["text"] for each in site.call("POST", f"{path}/receive")["messages"]] == ["0", "2"]
