"""The report in Chromium, with no network."""

import io
import re
import shutil

import PIL.Image
import pytest

from tests.support.recordings import run, stream, write
from tests.support.runs import FIRST_RELEASE_FLIGHT, Script, an_hour, in_zone

pytestmark = pytest.mark.slow
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

MARKUP = '</script><img src=x onerror="document.title=1"><!-- $data ${x}'


@pytest.fixture(scope="module")
def browser():
    if not (program := next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)):
        pytest.skip("there is no Chromium or Chrome on PATH: `apt install chromium`")
    expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a recording's report. The test fails if the page logs an error or asks for anything."""
    context, problems = (
        browser.new_context(viewport={"width": 1400, "height": 900}, offline=True, timezone_id="Asia/Tokyo"),
        [],
    )

    def open_report(path, *flags):
        with in_zone("UTC0"):  # the page keeps to this, whatever the browser's
            run("report", path, "--html", out := tmp_path / "report.html", *flags)
        page = context.new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: problems.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith((out.as_uri(), "data:")) or problems.append(request.url)
        )
        page.goto(out.as_uri(), timeout=120_000)
        expect(page.locator("#clock")).not_to_be_empty()
        return page

    yield open_report
    context.close()
    assert problems == []


def click_at(canvas, share):
    box = canvas.bounding_box()
    canvas.click(position={"x": 64 + share * (box["width"] - 64), "y": box["height"] / 2})


def cursor_x(canvas):
    """Where the cursor's pink is on the screen."""
    picture = PIL.Image.open(io.BytesIO(canvas.screenshot())).convert("RGB")
    pinks = [x for x in range(picture.width) if (rgb := picture.getpixel((x, 2)))[0] - rgb[1] > 90 and rgb[2] > 100]
    return canvas.bounding_box()["x"] + pinks[0]


def test_one_cursor_moves_the_clock_the_values_and_the_frame(opened, tmp_path):
    page = opened(write(tmp_path / "run.mcap", stream(101)))
    shoulder, frame = page.locator("#charts figure", has_text="shoulder"), page.locator("#films img")
    click_at(shoulder.locator("canvas"), 0.7)
    expect(shoulder.locator(".key")).to_have_text(["measured 70", "executed 170"])
    expect(page.locator("#films figcaption")).to_have_text("top at 08:00:07.00")
    assert PIL.Image.open(io.BytesIO(frame.screenshot())).getpixel((200, 100))[0] == pytest.approx(70, abs=2)
    places = [cursor_x(canvas) for canvas in page.locator("canvas").all()]
    assert len(places) == 5 and max(places) - min(places) <= 1

    for key in ("ArrowLeft", "ArrowLeft", "ArrowRight", "ArrowRight", "ArrowRight", "+"):
        page.keyboard.press(key)
    expect(page.locator("#clock")).to_contain_text("08:00:07.")
    click_at(page.locator("#timeline"), 0)
    expect(shoulder.locator(".key").first).to_have_text(re.compile(r"measured 3[56]$"))
    page.keyboard.press(" ")
    expect(page.locator("#clock")).to_have_text("08:00:10.00")


def test_a_flight_record_opens_at_its_incident_and_events_lead_to_theirs(opened):
    page = opened(FIRST_RELEASE_FLIGHT, "--at", "19:31")
    expect(page.locator("#clock")).to_have_text("19:31:09.62")
    expect(page.locator("#doing")).to_have_text("episode 2 · starved")
    page.get_by_role("button", name="a cable is in the way").click()
    expect(page.locator("#doing")).to_have_text("episode 2 · stopped")
    page.get_by_role("button", name="Previous event").click()
    expect(page.locator("[aria-current]")).to_contain_text("no fresh action is left")
    page.get_by_role("checkbox").check()
    expect(page.locator("#events button:visible")).to_have_count(2)


def test_text_stays_text_and_each_robot_has_its_own_view(opened, tmp_path):
    one, other = Script(), Script("run2", "arm2")
    one.episode(False, task=MARKUP, policy=MARKUP, note=MARKUP).event("constructor", MARKUP)
    one.say("state", state={MARKUP: 1})
    one.ticks(1, units=MARKUP)
    other.episode(True).event("fault", "overheated")
    page = opened(write(tmp_path / "<b>&amp;.mcap", one.messages + other.messages))
    assert page.title() == "<b>&amp;.mcap" and page.locator("img, h1 b").count() == 0
    for selector in ("#facts", "#charts b", "#events button >> nth=0", "#events button >> nth=2"):
        expect(page.locator(selector)).to_contain_text(MARKUP)
    page.get_by_label("Robot").select_option("arm2")
    expect(page.locator("#facts")).to_contain_text("1 fault")


@pytest.mark.timeout(900)
def test_an_hour_is_a_few_tens_of_megabytes_and_keeps_each_tick_and_the_frames_at_a_stop(opened, tmp_path):
    page = opened(path := an_hour(tmp_path / "hour.mcap", frame_every_ticks=15))
    path.unlink()
    assert (tmp_path / "report.html").stat().st_size < 45e6
    expect(page.locator("#facts")).to_contain_text("60 episodes · 0 faults · 30 stops")
    page.get_by_role("button", name="stop 17").click()
    expect(page.locator("#clock")).to_have_text("08:33:30.00")
    expect(page.locator("#films figcaption")).to_have_text(["top at 08:33:30.00", "wrist at 08:33:30.00"])
    page.keyboard.press("ArrowRight")
    expect(page.locator("#clock")).to_have_text("08:33:30.03")
