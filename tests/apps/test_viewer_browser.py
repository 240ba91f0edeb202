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
from textured_robots import NAME, write_robots

from kinestage.scenes.loading import Scene
from kinestage.solvers import SolverMuJoCo
from kinestage.viewer import Viewer, ViewerViser

FLAGS = "--use-angle=swiftshader --enable-unsafe-swiftshader --disable-background-networking --disable-quic"
FLAGS += " --disable-component-update --disable-sync --no-first-run"
VIEW = {"x": 0, "y": 0, "width": 470, "height": 400}  # beside the panel
RED, GREEN, BLUE, YELLOW, PURPLE, CYAN = (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1)


@pytest.fixture(scope="module")
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS.split())
        page = browser.new_page(viewport={"width": 800, "height": VIEW["height"]})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


class Person:
    """Has a viewer's page open. `meanwhile` is what the viewer's program does in a loop."""

    def __init__(self, page, viewer, meanwhile):
        self.page, self.meanwhile, self.problems = page, meanwhile, []
        page.on("pageerror", lambda error: self.problems.append(error))
        page.on("dialog", lambda dialog: self.problems.append(dialog))
        page.on(
            "request", lambda sent: sent.url.startswith((viewer.url, "data:", "blob:")) or self.problems.append(sent)
        )
        viewer._server.scene.configure_default_lights(cast_shadow=False)  # they take seconds without a GPU
        page.goto(f"{viewer.url}?fixedDpr=0.5")
        page.add_style_tag(content="canvas {opacity: 1 !important} .mantine-Notification-root {display: none}")

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            self.page.wait_for_timeout(50)
            self.meanwhile()
        assert not self.problems

    def sees(self, *colours, least=30, then=lambda *_: True):
        """Wait until the view has each colour, at columns and rows that `then` takes. Return their middles."""

        def look():
            image = np.asarray(Image.open(io.BytesIO(self.page.screenshot(clip=VIEW))).convert("RGB"), int)
            lit = [np.array(colour, bool) for colour in colours]
            found[:] = (np.argwhere(image[..., on].min(-1) > image[..., ~on].max(-1) + 40)[:, ::-1] for on in lit)
            return min(map(len, found)) >= least and then(*found)

        found = []
        self.until(look)
        return [np.median(each, 0) for each in found]

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).dispatch_event("click")
        self.rest()

    def field(self, name):
        row = self.page.locator("label").get_by_text(name, exact=True).locator("xpath=../../..")
        return row.locator("input:not([type=hidden])").first

    def tick(self, name):
        self.field(name).dispatch_event("click")
        self.rest()

    def rest(self):
        """A page sends only the last of the edits that come within 50 ms."""
        self.page.evaluate("new Promise(done => setTimeout(() => setTimeout(done, 60), 60))")

    def enter(self, name, value):
        self.field(name).fill(str(value), force=True)
        self.rest()

    def choose(self, name, option):
        self.field(name).evaluate("input => { input.scrollIntoView({block: 'center'}); input.click() }")
        self.page.get_by_role("option", name=option, exact=True).dispatch_event("click")
        self.rest()

    def reads(self, name, text):
        self.until(lambda: text in self.field(name).input_value())

    def pull(self, start, way, until):
        self.page.keyboard.down("Control")
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*(start + way), steps=3)
        self.until(until)
        self.page.mouse.up()
        self.page.keyboard.up("Control")


def middle(pixels):
    return np.abs(np.median(pixels, 0) - (VIEW["width"] / 2, VIEW["height"] / 2)).max() < 12


def test_a_person_can_watch_steer_and_push(page, folder):
    write_robots(folder)
    (path := folder / 'a "b" <i>.xml').write_text((folder / "robot.xml").read_text())
    with Viewer(Scene.open(path), 4, port=0, paused=True, backend="native") as viewer:
        simulation, person = viewer.simulation, Person(page, viewer, lambda: viewer.tick(0))
        joint_q, servo = simulation.state.joint_q.reshape(4, -1), f"{NAME}: shoulder (rad)"
        person.sees(PURPLE, then=lambda balls: np.ptp(balls[:, 0]) > 120)  # the grid
        assert page.title() == path.name and joint_q[:, 0].tolist() == [0.1] * 4 == simulation.values[:, 0].tolist()

        person.enter("Grid", 1)
        person.enter("World", 2)
        red, green, blue, yellow, ball = person.sees(RED, GREEN, BLUE, YELLOW, PURPLE, least=1500)
        person.sees(CYAN)  # the tendon
        assert red[0] < green[0] and blue[0] < yellow[0] and red[1] < blue[1] and green[1] < yellow[1]

        person.press("Step")
        person.reads("Time", "0.0002 s")
        person.enter(servo, 2.9)
        person.until(lambda: simulation.values[:, 0].tolist() == [0.1, 0.1, 2.9, 0.1])
        person.enter(servo, 0.1)

        person.tick("Textures")
        person.tick("Contacts")
        person.press("Play")
        person.until(lambda: viewer.playing)
        viewer.tick(0.05)
        person.sees(RED, then=lambda line: np.abs(line.mean(0) - ball).max() < 35 and np.ptp(line[:, 1]) > 30)
        person.tick("Contacts")
        person.tick("Sites")
        person.sees(GREEN, least=10, then=lambda dot: np.abs(dot - ball).max(1).min() < 3)

        person.choose("Plot", f"{NAME} (sensor)")
        person.until(lambda: page.locator(".u-title").all_text_contents() == [f"{NAME} (sensor)"])
        person.choose("Plot", "shoulder (rad)")
        person.until(lambda: page.locator(".u-title").count() == 2)
        plotted = "Object.values(window.__viserTestpoints.uplots).map(p => p.chart.data.map(line => line.at(-1)))"
        viewer.tick(0.01)
        ends = [simulation.time, *simulation.state.mujoco.sensordata[6:9]], [simulation.time, joint_q[2, 0]]
        person.until(lambda: page.evaluate(plotted) == list(ends))
        person.press("Clear plots")

        person.pull(ball, (0, -100), lambda: viewer.tick(0.02) or joint_q[2, 3] > 0.25)
        assert (joint_q[[0, 1, 3], 3] < 0.101).all()
        person.tick("Sites")

        person.choose("Keyframe", "far")
        person.until(lambda: joint_q[0, 3] == 2)
        person.tick("Textures")
        person.sees(RED, PURPLE)
        person.choose("Follow", "ball")
        person.sees(PURPLE, least=600, then=middle)
        viewer.tick(0.4)
        person.reads("Time", "0.4000 s")
        person.sees(PURPLE, YELLOW, then=lambda ball, _: middle(ball))  # it has fallen to beside the arm

        joint_q[3, 0], stopped = np.nan, simulation.time
        viewer.tick(0.01)
        person.until(lambda: page.get_by_text("World 3 diverged").is_visible())
        assert page.get_by_role("button", name="Step").is_disabled()
        viewer._step_once()  # as a page that has not yet heard would ask
        viewer.tick(0.01)
        assert page.get_by_text("World 3 diverged").is_visible() and set(simulation.state.mujoco.time) == {stopped}
        person.press("Reset")
        person.until(lambda: simulation.time == 0 and not page.get_by_text("World 3 diverged").is_visible())


def test_a_urdf_arm_stands_and_moves(page, folder):
    write_robots(folder)
    with Viewer(Scene.open("obj.urdf"), port=0, backend="native") as viewer:
        person, angle = Person(page, viewer, lambda: viewer.tick(0.1)), viewer.simulation.state.joint_q
        viewer.tick(1)
        assert abs(angle[0]) < 1e-3
        person.enter("shoulder (rad)", -1.57)
        person.until(lambda: abs(angle[0] + 1.57) < 1e-3)
        person.sees(
            GREEN, RED, BLUE, then=lambda g, r, b: g[:, 1].mean() < r[:, 1].mean() and r[:, 0].mean() < b[:, 0].mean()
        )
        person.tick("Hold joints")
        person.until(lambda: angle[0] > 0)


def test_a_script_shows_its_own_simulation(page, folder):
    model = Scene.open("arm.xml").model()
    solver, state = SolverMuJoCo(model, backend="native"), model.state()
    with ViewerViser(model, port=0, verbose=False) as viewer:

        def loop():
            for _ in range(10):
                solver.step(state, state, substeps=2)
                viewer.show(state)

        person = Person(page, viewer, lambda: viewer.show(state))
        viewer.show(state)
        ball = person.sees(BLUE, RED, least=300)[0]
        person.meanwhile = loop
        person.pull(ball, (0, -120), lambda: state.body_q[2, 2] > 0.3)
        person.until(lambda: not state.body_f.any())
        assert page.title() == "Kinestage"

        person.tick("Paused")
        while not viewer.is_paused():
            page.wait_for_timeout(20)
        soon = "step => void setTimeout(() => { window.stepped = true; step.click() }, 400)"
        page.get_by_role("button", name="Step").evaluate(soon)
        viewer.show(state)  # waits for the click
        assert page.evaluate("window.stepped") and viewer.is_paused()


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_the_command_serves_on_loopback_until_it_is_stopped(folder):
    arguments = [sys.executable, "-m", "kinestage", "view", "--port", "0", "--backend", "native"]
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
