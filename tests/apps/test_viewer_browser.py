"""The viewer as people use it: in Chromium."""

import io
import re
import shutil
import signal
import subprocess
import sys
import time
import urllib.request

import numpy as np
import pytest

pytest.importorskip("viser")
pytest.importorskip("playwright")

from PIL import Image
from playwright import sync_api

from kinestage.scenes.loading import Scene
from kinestage.viewer import Viewer

NAME = "**b** [l](x) <img src=x onerror=alert(1)> {1+1}"


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page = browser.new_page(viewport={"width": 800, "height": 600})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def pixels(page, channel):
    """Return where the scene is clearly red (0), green (1) or blue (2), as rows and columns."""
    shot = page.screenshot(clip={"x": 0, "y": 0, "width": 460, "height": 600})
    image = np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), int)
    return np.argwhere(image[..., channel] > np.delete(image, channel, -1).max(-1) + 70)


def test_a_person_can_watch_and_steer(page, folder):
    text = (folder / "arm.xml").read_text().replace('"lift"', '"{}"'.format(NAME.replace("<", "&lt;")))
    (folder / "s.xml").write_text(text)
    problems, addresses = [], []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: addresses.append(request.url))

    with Viewer(Scene.open("s.xml"), 3, port=0, paused=True) as viewer:
        simulation = viewer.simulation

        def until(condition):
            deadline = time.monotonic() + 120
            while not condition():
                assert time.monotonic() < deadline
                page.wait_for_timeout(20)
                viewer.tick(0)

        def press(name):
            page.get_by_role("button", name=name, exact=True).dispatch_event("click")

        def enter(index, value):
            page.locator(".mantine-NumberInput-input").nth(index).fill(str(value), force=True)

        page.goto(viewer.url)
        page.locator(".mantine-Notification-closeButton").dispatch_event("click")  # about software rendering
        assert page.get_by_text(NAME, exact=True).text_content() == NAME
        until(lambda: len(pixels(page, 2)) > 300)  # the ball
        arm = pixels(page, 0)
        assert len(arm) > 300
        assert len(pixels(page, 1)) > 30  # the tendon

        press("Step")
        until(lambda: simulation.time == 0.002)
        enter(0, 2)
        until(lambda: simulation.world == 2)
        enter(1, 0.75)
        until(lambda: simulation.values[2, 0] == 0.75)
        assert not simulation.values[:2].any()

        press("Play")
        until(lambda: viewer.playing)
        viewer.tick(0.3)
        press("Pause")
        until(lambda: not viewer.playing)
        viewer.tick(0.3)
        assert simulation.time == pytest.approx(0.3, abs=0.003)
        assert simulation.state.joint_q.reshape(3, -1)[2, 0] > simulation.state.joint_q[0] > 0
        until(lambda: pixels(page, 0)[:, 0].mean() > arm[:, 0].mean() + 30)  # the arm has swung down

        for layer in ("Contacts", "Sites", "Shapes", "Tendons"):
            page.get_by_label(layer, exact=True).dispatch_event("click")
            until(lambda layer=layer: (layer in viewer.layers) == (layer in ("Contacts", "Sites")))
        until(lambda: not len(pixels(page, 2)) and not len(pixels(page, 1)))
        contact = pixels(page, 0)  # now only the ball's dot and line of force are red
        assert np.ptp(contact[:, 0]) > 30 > np.ptp(contact[:, 1])

        press("Reset")
        until(lambda: simulation.time == 0 and not simulation.values.any())

    assert not problems
    assert all(viewer.url in address or address.startswith("data:") for address in addresses)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_the_command_serves_on_loopback_until_it_is_stopped(folder):
    arguments = [sys.executable, "-m", "kinestage", "view", "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as response:
                assert b"<html" in response.read().lower()
            process.send_signal(signal.SIGTERM)
            assert process.communicate(timeout=60) == ("", "")
            assert process.returncode == 0
        finally:
            process.kill()
