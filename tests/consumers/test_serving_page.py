"""The server's page, in Chromium."""

import json
import os
import re
import shutil

import pytest
from playwright.sync_api import expect

import frameloom
from frameloom.inference.allowance import LimitFlags, digest
from frameloom.inference.form import page_uses
from frameloom.inference.server import make_app
from frameloom.media import limits
from frameloom.models.bmbc.task import Interpolate
from frameloom.models.catalog import preset
from support.browser import browser_page
from support.serving import TOKEN, endless_clip, live, wait_for_metric

PHONE, LAPTOP = {"width": 360, "height": 700}, {"width": 1366, "height": 650}
NOT_OUR_WORDS = re.compile(r"--\w|folder|MLflow|`|\w_\w")
expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def page(shelf):
    with browser_page() as page:
        page.set_default_timeout(120_000)
        page.on("filechooser", lambda _: None)  # or a key could open one before Playwright has begun to listen
        yield page


@pytest.fixture
def serving(shelf, monkeypatch):
    monkeypatch.setattr(limits, "caps", None)  # so that they are lifted afterwards
    roomy = LimitFlags(max_frames=10**6).limits()
    return lambda name, **more: live(make_app(name, [frameloom.load_model(f"models:/{name}/1")], roomy, **more))


def tab_to(page, name):
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("(one = document.activeElement).ariaLabel ?? one.closest('label, button')?.innerText") == name:
            return
    pytest.fail(f"The keyboard does not reach {name}")


def choose(page, name, *files):
    tab_to(page, name)
    with page.expect_file_chooser() as chooser:
        page.keyboard.press("Enter")
    chooser.value.set_files(files)


def problem(page, text):
    expect(page.locator("#problem")).to_contain_text(text)
    expect(page.locator("#problem")).to_be_in_viewport(ratio=1)


def words_of(uses):
    return [
        f"{ask['label']} {ask['help']}" for use in uses for part in ("inputs", "options", "output") for ask in use[part]
    ]


def test_the_form_offers_what_the_model_takes_in_its_own_words(monkeypatch):
    uses = {name: page_uses(preset(f"{name}-tiny")) for name in ("p2p", "bmbc", "monkeynet", "videoae", "videoae4d")}
    assert not [text for own in uses.values() for text in words_of(own) if NOT_OUR_WORDS.search(text)]
    assert '"time"' in json.dumps(uses["videoae4d"]) and '"time"' not in json.dumps(uses["videoae"])
    assert '"measured"' not in json.dumps(uses["monkeynet"])
    assert '"measured"' in json.dumps(page_uses(preset("monkeynet-small")))

    monkeypatch.setattr(Interpolate, "uses", lambda config: ())  # as a task in a user's package may leave it
    [use] = page_uses(preset("bmbc-tiny"))
    assert [option["name"] for option in use["options"]] == list(Interpolate.model_fields)
    assert "Times For “Pairwise”: 0 is the earlier frame, and 1 the later." in words_of([use])


def test_a_visitor_with_only_a_keyboard_gets_in_orders_pictures_and_mends_mistakes(page, serving):
    page.set_viewport_size(LAPTOP)
    shutil.copy("data/LATEST", "notes.png")
    with serving("p2p", token_digest=digest(TOKEN)) as url:
        page.goto(url)
        expect(page.locator("#token")).to_be_focused()
        page.keyboard.type("wrong\n")
        expect(page.locator("#wrong-token")).to_contain_text("not this server's token")
        page.keyboard.type(f"{TOKEN}\n")
        expect(page.get_by_role("radio").first).to_be_focused()

        for file in ("b64.png", "notes.png", "a32.png"):
            choose(page, "Add pictures", file)
        tab_to(page, "Move earlier: a32.png")
        page.keyboard.press("Enter")
        page.keyboard.press("Enter")
        expect(page.locator(".files .name")).to_contain_text(["a32.pngStart", "b64.pngStop 1", "notes.pngEnd"])
        page.get_by_text("More options").press("Enter")
        page.get_by_label("Seed").fill("many")
        page.get_by_label("Length in frames").press("Enter")
        problem(page, "“Seed” must be a whole number, not many.")
        expect(page.get_by_label("Seed")).to_be_focused()
        page.get_by_label("Seed").fill("1")
        tab_to(page, "Run")
        page.keyboard.press("Enter")
        problem(page, "Cannot use notes.png")
        expect(page.locator("#run")).to_be_focused()

        tab_to(page, "Remove: notes.png")
        page.keyboard.press("Enter")
        page.locator("#run").press("Enter")
        expect(page.locator("#result-title")).to_be_focused()
        expect(page.locator("figcaption")).to_contain_text(["Start: a32.png", "End: b64.png", "Result: 10 frames"])
        expect(page.locator("#player")).to_have_js_property("videoWidth", 32)  # that of the first
        expect(page.locator("#player")).to_have_js_property("muted", False)
        assert page.url == f"{url}/"


def test_on_a_phone_work_shows_progress_is_cancelled_and_failures_name_their_cause(page, serving):
    page.set_viewport_size(PHONE)
    with serving("bmbc") as url:
        page.goto(url)
        page.click("#run")
        problem(page, "Choose a file for “Video”.")
        page.set_input_files("[name=input]", endless_clip("chosen.mp4"))
        page.get_by_label("Frames for each one").fill("1000")
        for left, leave in enumerate([page.locator("#cancel").click, page.reload], 1):
            page.click("#run")
            expect(page.locator("#count")).to_have_text(re.compile(r"frame \d+ of 200000, .* left"))
            expect(page.locator("progress")).to_be_in_viewport()
            leave()
            wait_for_metric(url, "frameloom_requests_total", left, status="499")

        page.set_input_files("[name=input]", "chosen.mp4")
        expect(page.locator(".files video")).to_have_js_property("videoWidth", 64)
        shutil.copy("clip.mp4", "chosen.mp4")
        os.utime("chosen.mp4", (0, 0))
        page.click("#run")
        problem(page, "chosen.mp4 has changed")
        page.set_input_files("[name=input]", "chosen.mp4")
        page.click("#run")
        expect(page.locator("#player")).to_be_in_viewport()
    page.click("#run")
    problem(page, "The server does not answer")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["p2p", "bmbc", "monkeynet", "videoae", "videoae4d"])
def test_every_use_works_as_it_first_appears_and_fits_both_screens(page, serving, name, tmp_path):
    (path := tmp_path / "path.txt").write_text("1 0 0 0 0 1 0 0 0 0 1 0\n1 0 0 0.1 0 1 0 0 0 0 1 0\n")
    files = {"picture": ["a64.png", "b64.png"], "video": ["clip.mp4"], "cameras": [path]}
    with serving(name) as url:
        for use in page.request.get(f"{url}/page.json").json()["uses"]:
            page.goto(url)
            page.get_by_role("radio", name=use["title"], include_hidden=True).dispatch_event("click")
            for one in use["inputs"]:
                page.set_input_files(f"[name={one['name']}]", files[one["kind"]][: None if one["many"] else 1])
            page.click("#run")
            page.wait_for_selector("#player, #problem:not(:empty)")
            assert page.inner_text("#problem") == "", use["title"]
            expect(page.locator("#player")).not_to_have_js_property("videoWidth", 0)
            for screen in (PHONE, LAPTOP):
                page.set_viewport_size(screen)
                assert page.evaluate("document.documentElement.scrollWidth") == screen["width"]
            original, result = (page.locator(one).bounding_box() for one in (".originals", "#player"))
            assert original["y"] == result["y"] and original["x"] + original["width"] < result["x"]
