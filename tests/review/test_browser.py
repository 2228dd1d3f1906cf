import io
import json
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from PIL import Image

from wsod2_d2.run_folder import Run

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
WIDTH = 336  # of the upright photos


class Server:
    def __init__(self, run):
        self.run, self.port = run, 0
        self.start()

    def start(self):
        command = [sys.executable, "-m", "wsod2_d2", "review", self.run, "--port", str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = next(line for line in self.process.stdout if "http" in line).split()[-1]
        self.port = urlsplit(self.url).port

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def saved(self):
        return json.loads(self.run.with_name("birds-boxes.json").read_text())


@pytest.fixture(scope="module")
def browser():
    paths = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (path := next(filter(None, paths), None)):
        pytest.skip("needs Chromium or Chrome")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path)


@pytest.fixture
def server(browser, run):
    server = Server(run)
    yield server
    server.kill()


@pytest.fixture
def new_tab(browser, server):
    """Fails the test on a script's error, a dialog, or a request to any other place."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 800}), []
    context.on("request", lambda x: x.url.startswith(server.url) or faults.append(x.url))
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("dialog", lambda x: (x.type == "alert" and faults.append(x.message), x.accept()))

    def open_tab():
        page = context.new_page()
        page.goto(server.url)
        expect(page.locator("#photo-name")).not_to_be_empty()
        return page

    yield open_tab
    context.close()
    assert not faults


def on_screen(page, x, y):
    picture = page.locator("#picture").bounding_box()
    scale = picture["width"] / WIDTH
    return picture["x"] + x * scale, picture["y"] + y * scale


def drag(page, start, end):
    page.mouse.move(*on_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*on_screen(page, *end), steps=3)
    page.mouse.up()


def saved_boxes(page, server):
    expect(page.locator("#saving")).to_have_text("Saved")
    return [pytest.approx(item["bbox"], abs=0.6) for item in server.saved()["annotations"]]


def press_and_wait(page, key):
    """For a key that opens another photo."""
    name = page.locator("#photo-name").inner_text()
    page.keyboard.press(key)
    expect(page.locator("#photo-name")).not_to_have_text(name)


def test_editing_a_zoomed_and_turned_photo_saves_its_upright_pixels(server, new_tab):
    page = new_tab()
    page.keyboard.press("c")
    shot = Image.open(io.BytesIO(page.locator("#picture").screenshot()))
    assert shot.getpixel((shot.width - 20, 20))[:3] == pytest.approx((255, 0, 255), abs=9)
    fitted = page.locator("#picture").bounding_box()["width"]
    page.mouse.move(*on_screen(page, 200, 120))
    page.mouse.wheel(0, -550)
    expect(page.locator("#picture")).not_to_have_js_property("width", round(fitted))
    assert page.locator("#picture").bounding_box()["width"] > 2.5 * fitted

    drag(page, (230, 160), (150, 100))
    drag(page, (240, 90), (260, 130))
    assert saved_boxes(page, server) == [[150, 100, 80, 60], [240, 90, 20, 40]]
    page.mouse.click(*on_screen(page, 170, 120))
    drag(page, (230, 160), (220, 180))
    drag(page, (170, 120), (175, 110))
    assert saved_boxes(page, server) == [[155, 90, 70, 80], [240, 90, 20, 40]]
    page.keyboard.press("2")
    page.mouse.click(*on_screen(page, 250, 100))
    page.keyboard.press("Delete")
    assert saved_boxes(page, server) == [[155, 90, 70, 80]]
    assert server.saved()["annotations"][0]["category_id"] == 2
    page.keyboard.press("Control+z")
    assert len(saved_boxes(page, server)) == 2
    assert page.locator(".label").all_inner_texts() == ["b<img src=x onerror=alert(1)>", "<script>"]
    assert "<i>" in page.locator("#photo-name").inner_text()

    press_and_wait(page, "n")
    assert saved_boxes(page, server) == []
    assert server.saved()["images"][0]["neg_category_ids"] == [1, 2]
    press_and_wait(page, "z")
    assert len(saved_boxes(page, server)) == 2


def test_edits_outlive_a_killed_server_a_closed_tab_and_a_second_tab(server, new_tab):
    page, other = new_tab(), new_tab()
    page.keyboard.press("c")
    drag(page, (20, 30), (120, 130))
    assert saved_boxes(page, server) == [[20, 30, 100, 100]]
    other.keyboard.press("c")
    expect(other.locator("#notice")).to_contain_text("changed in another tab")
    expect(other.locator(".box")).to_have_count(1)
    other.close()

    server.kill()
    drag(page, (200, 200), (300, 250))
    expect(page.locator("#saving")).to_contain_text("Not saved yet")
    assert len(server.saved()["annotations"]) == 1
    page.close()
    server.start()
    assert saved_boxes(new_tab(), server) == [[20, 30, 100, 100], [200, 200, 100, 50]]


def test_retraining_shows_the_new_run(server, new_tab, run):
    page = new_tab()
    for _ in range(5):
        page.keyboard.press("c")
        drag(page, (20, 30), (220, 230))
        press_and_wait(page, "Enter")
    expect(page.locator("#progress")).to_contain_text("5 of 8")
    page.click("#retrain")
    expect(page.locator("#training")).to_be_visible()
    expect(page.locator("#predict-command")).to_contain_text("birds-2", timeout=200_000)
    expect(page.locator("#result")).to_be_visible()
    expect(page.locator("#classes")).to_contain_text("→")
    new = Run.open(run.with_name("birds-2"))
    assert sum(own["boxed_photos"] for own in new.estimate().values()) == 5
    assert len(server.saved()["annotations"]) == 5
    page.click("#show-classes")
    expect(page.locator(".grid img")).to_have_count(8)
    name = page.locator(".grid button").last.get_attribute("title")
    page.locator(".grid button").last.click()
    expect(page.locator("#photo-name")).to_have_text(name)
