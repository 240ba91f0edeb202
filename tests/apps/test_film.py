import signal
import sys

import numpy as np
import pytest

pytest.importorskip("imageio_ffmpeg")

import imageio.v3 as imageio
import imageio_ffmpeg
from PIL import Image, ImageSequence

import kinestage as ks
from kinestage.scenes.film import Film, Viewpoint
from kinestage.solvers import SolverMuJoCo

RUN = "run --backend native --size 96x64"


def coloured(frame, channel):
    """Return the rows and columns that are clearly red (0), green (1) or blue (2)."""
    frame = np.asarray(frame, int)[..., :3]
    return np.argwhere(frame[..., channel] > np.delete(frame, channel, -1).max(-1) + 60)


def video(path):
    frames = imageio_ffmpeg.read_frames(str(path))
    facts = next(frames)
    return facts, [np.frombuffer(each, np.uint8).reshape(*facts["size"][::-1], 3) for each in frames]


def balls(*places, up="Z", radius=0.1, floor=True):
    """A red ball, and then blue ones, in two worlds."""
    world, scene = (ks.ModelBuilder(up_axis=ks.Axis[up]) for _ in range(2))
    for index, place in enumerate(places):
        body = world.add_body(xform=ks.transform(place))
        world.add_shape_sphere(body, radius=radius, color=(0, 0, 1) if index else (1, 0, 0))
    if floor:
        scene.add_ground_plane(color=(0.6, 0.6, 0.6))
    scene.replicate(world, 2)
    model = scene.finalize()
    return SolverMuJoCo(model, backend="native"), model.state()


def test_a_video_lasts_as_long_as_the_run(command):
    command(f"{RUN} arm.xml --seconds 0.5 --fps 20 --out", "a b;%d.mp4")
    facts, frames = video("a b;%d.mp4")
    assert (facts["fps"], facts["size"], len(frames)) == (20, (96, 64), 11)
    assert all(len(coloured(frame, channel)) > 20 for frame in frames for channel in (0, 2))
    assert np.ptp(coloured(frames[8], 0)[:, 0]) > 1.5 * np.ptp(coloured(frames[0], 0)[:, 0])  # the arm hangs

    command(f"{RUN} arm.xml --seconds 0.5 --out a.gif")
    with Image.open("a.gif") as gif:
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(gif)]
    assert min(durations) >= 20 and sum(durations) == pytest.approx(500, abs=40)


def test_a_picture_shows_the_end_through_a_named_camera(command, refused, folder):
    camera = '<camera name="above" pos="0 0.4 2"/><camera name="away" pos="0 0 3" euler="180 0 0"/><geom name="floor"'
    (folder / "s.xml").write_text((folder / "arm.xml").read_text().replace('<geom name="floor"', camera))
    assert "at t = 0.1 s" in command(f"{RUN} s.xml --seconds 0.1 --camera above --out a.png").stdout
    assert coloured(imageio.imread("a.png"), 2).mean(0) == pytest.approx((31.5, 47.5), abs=0.1)
    command(f"{RUN} s.xml --seconds 0.1 --camera 1 --out a.png")
    assert len(np.unique(imageio.imread("a.png").reshape(-1, 3), axis=0)) == 1

    assert "no camera 'eye'; it has above, away" in refused(f"{RUN} s.xml --camera eye --out a.png")
    assert "need an --out that ends in .png" in refused("run s.xml --camera above --out a.npz")
    assert "such as 1280x720" in refused("run s.xml --size 640 --out a.png")
    assert "must be even" in refused("run s.xml --size 641x480 --out a.mp4")
    assert "from 1 to 4096" in refused("run s.xml --size 0x480 --out a.gif")


@pytest.mark.parametrize(("up", "radius"), [("Z", 0.1), ("Y", 0.002), ("X", 30.0)])
def test_the_camera_keeps_up_with_what_moves(tmp_path, up, radius):
    def place(ahead, height):
        return np.roll((ahead * radius, 0, height * radius), ks.Axis[up] + 1)

    solver, state = balls(place(0, 30), place(4, 30), up=up, radius=radius)
    with Film(solver, tmp_path / "a.gif", world=1, width=64, height=48) as film:
        for ahead, height in [(0, 30), (0, 1), (50, 1), (50, 1), (-900, 1)]:
            state.joint_q.reshape(4, 7)[2:, :3] = place(ahead, height), place(1.1 * abs(ahead) % 7 + ahead + 4, height)
            frame = film.add_frame(state)
            for found in (coloured(frame, 0), coloured(frame, 2)):
                assert len(found) > 8 and (found.min(0) > 0).all() and (found.max(0) < (47, 63)).all()


def test_what_falls_out_of_the_scene_is_let_go(tmp_path):
    solver, state = balls((0, 0, 1), (0.3, 0, 1), (0.6, 0, 1), floor=False)
    state.joint_q.reshape(6, 7)[1:3, 2] = -500
    with Film(solver, tmp_path / "a.png", width=64, height=48) as film:
        assert len(coloured(film.add_frame(state), 0)) > 500


@pytest.mark.parametrize(("half_width", "half_height", "roof"), [(0.2, 0.2, True), (0.102, 0.15, False)])
def test_the_camera_gets_past_walls(tmp_path, half_width, half_height, roof):
    """In a closed room it comes inside; over a tight bin, it looks down."""
    scene, halves = ks.ModelBuilder(), np.array([half_width, half_width, half_height]) * (1, 1 if roof else 0.4, 1)
    scene.add_shape_sphere(scene.add_body(), radius=0.04, color=(1, 0, 0))
    scene.add_shape_sphere(scene.add_body(xform=ks.transform((0.06, 0, 0))), radius=0.04, color=(0, 0, 1))
    for side in [*-np.eye(3), *np.eye(3)[: 2 + roof]]:
        hx, hy, hz = np.where(side, 0.001, halves * (1 if roof else 30, 1, 1))
        scene.add_shape_box(-1, xform=ks.transform(side * halves), hx=hx, hy=hy, hz=hz, color=(0.5, 0.5, 0.5))
    model = scene.finalize()
    with Film(SolverMuJoCo(model, backend="native"), tmp_path / "a.png", width=64, height=48) as film:
        frame = film.add_frame(model.state())
    assert len(coloured(frame, 0)) > 100 and len(coloured(frame, 2)) > 100


def test_the_ground_has_tiles_and_shadows(tmp_path):
    solver, state = balls((0.3, 0.3, 1))
    with Film(solver, tmp_path / "a.png", camera=Viewpoint((0.5, 0.5, 0.8), (0.5, 0.5, 0), 60), height=640) as film:
        grey = film.add_frame(state)[..., 0]
    assert np.array_equal(imageio.imread(tmp_path / "a.png")[..., 0], grey)
    row, column = np.argwhere(grey < 0.72 * grey.max()).mean(0)
    pixel = 2 * 0.8 * np.tan(np.pi / 6) / 640
    assert 0.5 + pixel * np.array([column - 319.5, 319.5 - row]) == pytest.approx((0.55, 0.5), abs=0.01)
    assert (np.abs(np.diff(grey[100, ::4].astype(int))) > 6).sum() >= 7


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.mp4"])
def test_a_failure_leaves_the_earlier_file(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    solver, state = balls((0, 0, 1))
    with pytest.raises(KeyboardInterrupt), Film(solver, tmp_path / name, width=32, height=32) as film:
        film.add_frame(state)
        raise KeyboardInterrupt
    with pytest.raises(ValueError, match="has no frame"), Film(solver, tmp_path / name):
        pass
    with pytest.raises(ValueError, match="inside its `with` block"):
        film.add_frame(state)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs resource limits")
@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.mp4"])
def test_a_full_disk_is_an_error(tmp_path, name):
    import resource

    (tmp_path / name).write_text("earlier")
    solver, state = balls((0, 0, 1))
    with Film(solver, tmp_path / "warm.png", width=8, height=8) as film:
        film.add_frame(state)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError), Film(solver, tmp_path / name, width=128, height=128) as film:
            film.add_frame(state)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (tmp_path / name).read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2
