import os
import random
import re
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from typer.testing import CliRunner

from kinestage.cli import app
from kinestage.scenes import DEMO

posix = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits and signals")


def start(line, before="pass"):
    code = f"import resource, signal, sys; {before}; from kinestage.cli import main; main()"
    arguments = [sys.executable, "-c", code, *line.split()]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process, status):
    try:
        message = process.communicate(timeout=120)[1]
    finally:
        process.kill()
    assert process.returncode == status, message
    assert "Traceback" not in message
    return message


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run missing.usda", "missing.usda: no such file"),
        ("run .", "not a file"),
        ("run arm.xml --seconds 0", "--seconds must be a positive"),
        ("run arm.xml --seconds nan", "--seconds must be a positive"),
        ("run arm.xml --seconds 1e300", "the limit is"),
        ("run arm.xml --fps inf", "--fps must be a positive"),
        ("run arm.xml --controls rnd", "zero, random or a .npy"),
        ("run arm.xml --controls none.npy", "none.npy: No such file"),
        ("run arm.xml --variant a=b", "only USD scenes have variants"),
        ("run --variant colour", "SET=CHOICE"),
        ("run --variant colour=red", "no variant set 'colour'"),
        ("run missing.xml --out a.avi", ".usdc"),
        ("run missing.xml --out nowhere/a.npz", "folder does not exist"),
        ("run arm.xml --worlds 2000000000", "lower --worlds"),
        ("run arm.xml --worlds 9999 --seconds 1e6 --out a.npz", "--seconds or --fps"),
        ("run arm.xml --seconds 1e9 --out a.usdc", "--seconds or --fps"),
        ("run arm.xml --scheduler nonsense://127.0.0.1", "--scheduler|cannot reach a Dask scheduler"),
        ("export arm.xml arm.xml", "read from that file"),
        ("export arm.xml a.urdf", ".xml"),
    ],
)
def test_bad_arguments_name_their_cause(refused, line, cause):
    assert re.search(cause, refused(line))


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (np.zeros((7, 2)), r"\(7, 2\).*one per frame \(6\) or one per step \(50\)"),
        (np.zeros((6, 3)), r"\(rows, 2\)"),
        (np.zeros((6, 2, 2)), r"\(rows, 1, 2\)"),
        (np.zeros(()), r"shape \(\)"),
        (np.array([[0, 0]] * 4 + [[np.nan, 0]] * 2), "row 4"),
        (np.array(["a", "b"]), "real numbers"),
        (np.array([{}, {}]), "not an array of numbers"),
    ],
)
def test_bad_controls_files(refused, table, cause):
    np.save("u.npy", table)
    assert re.search(cause, refused("run arm.xml --seconds 0.1 --controls u.npy --out a.npz"))


@pytest.mark.parametrize("name", ["s.usda", "s.usdc", "s.usdz", "s.xml", "s.urdf", "s.txt", "u.npy"])
@pytest.mark.parametrize("content", [b"", b"\x00\xff\xfe junk", b"#usda 1.0\ndef X {", b"<mujoco><worldb"])
def test_broken_files(refused, folder, name, content):
    (folder / name).write_bytes(content)
    assert name in refused("run arm.xml --controls" if name == "u.npy" else "run --out a.npz", name)


def test_no_part_of_a_scene_is_overwritten(refused, folder):
    shutil.copy(DEMO, "part.usda")
    (folder / "link.usda").symlink_to("part.usda")
    (folder / "top.usda").write_text("#usda 1.0\n(\n    subLayers = [@part.usda@]\n)\n")
    (folder / "top.xml").write_text('<mujoco><include file="arm.xml"/></mujoco>')
    for line in ("run part.usda --out link.usda", "run top.usda --out part.usda", "export top.xml arm.xml"):
        assert "read from that file" in refused(line)
    (folder / "top.xml").write_text('<mujoco><asset><model name="m" file="arm.xml"/></asset></mujoco>')
    assert "read from that file" in refused("export top.xml arm.xml")


@posix
def test_a_path_that_is_not_utf8_is_named_as_the_cause(refused, folder):
    odd = folder / "caf\udce9"
    odd.mkdir()
    for scene in (DEMO, "arm.xml"):
        assert "is not UTF-8; rename it" in refused("run", shutil.copy(scene, odd))
    assert "is not UTF-8; rename it" in refused("run arm.xml --out", odd / "a.usda")


@posix
def test_a_closed_standard_output_is_no_failure(folder):
    finish(start("run arm.xml --seconds 0.1 --out a.npz", "sys.stdout = None"), 0)
    assert (folder / "a.npz").exists()


def test_an_unwritable_folder_is_found_first(refused, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # permission bits do not stop the superuser
    assert "cannot write a.npz: permission denied" in refused("run missing.xml --out a.npz")


def test_a_diverged_world_is_marked_and_the_others_are_written(folder):
    controls = np.zeros((100, 2, 2))
    controls[50:, 1, 1] = 1e9
    np.save("u.npy", controls)
    message = finish(start("run arm.xml --worlds 2 --seconds .2 --controls u.npy --out a.npz"), 1)
    assert "error: world 1 diverged by t = " in message
    assert "WARNING" not in message
    assert sorted(os.listdir()) == ["a.npz", "arm.xml", "u.npy"]
    written = np.load("a.npz")
    finite = np.isfinite(written["joint_q"]).all(-1)
    assert written["diverged"].tolist() == [False, True]
    assert finite[:, 0].all() and finite[0, 1] and not finite[-1, 1]


def test_a_run_in_which_every_world_diverges_keeps_the_earlier_output(folder, refused):
    np.save("u.npy", [[[0, 1e9], [0, 1e9]]])
    (folder / "a.npz").write_text("earlier")
    assert "diverged by t = " in refused("run arm.xml --worlds 2 --controls u.npy --out a.npz")


@posix
@pytest.mark.parametrize(
    "line",
    [
        "run --out a.npz",
        "run --out a.usdc",
        "run --seconds .1 --out a.usda",
        "export {} a.xml",
        "export {} a.usda",
        "export {} a.usdz",
    ],
)
def test_a_failed_write_keeps_the_earlier_output(folder, line):
    shutil.copy(DEMO, "demo.usda")
    out = folder / line.split()[-1]
    out.write_text("earlier")
    small_files = "import sys; sys.dont_write_bytecode = True; resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))"
    message = finish(start(line.format("demo.usda"), small_files), 1)
    assert re.search(f"error: cannot write .*{out.name}", message)
    assert sorted(os.listdir()) == [out.name, "arm.xml", "demo.usda"]
    assert out.read_text() == "earlier"


@posix
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_earlier_output(folder, stop):
    (folder / "a.usdc").write_text("earlier")
    as_on_a_terminal = "import os; os.environ['FORCE_COLOR'] = '1'; os.environ['TERM'] = 'xterm'"
    process = start(
        "run --seconds 5000 --fps 1 --out a.usdc", f"{as_on_a_terminal}; signal.signal(2, signal.default_int_handler)"
    )
    shown = ""
    while "simulating" not in shown:
        shown += process.stderr.read(1) or pytest.fail(f"no progress bar: {shown}")
    process.send_signal(stop)
    assert finish(process, 130).endswith("interrupted\n")
    assert sorted(os.listdir()) == ["a.usdc", "arm.xml"]
    assert (folder / "a.usdc").read_text() == "earlier"


@posix
def test_a_memory_cap_is_respected(folder):
    cap = "resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2)"
    message = finish(start("run arm.xml --worlds 4096 --seconds 100 --out a.npz", cap), 1)
    assert re.search(r"not enough memory: .* of 4\.0 GB", message)


@posix
def test_the_address_space_that_openusd_takes_is_counted(folder):
    cap = "resource.setrlimit(resource.RLIMIT_AS, ({},) * 2); import os; os.environ['OPENBLAS_NUM_THREADS'] = '1'"
    assert "OpenUSD needs" in finish(start("run", cap.format(10**9)), 1)
    assert "lower --worlds" in finish(start("run --worlds 150000", cap.format(5 * 10**9)), 1)


@pytest.mark.parametrize(
    ("line", "module", "extra"), [("view", "viser", "view"), ("run --scheduler x", "distributed", "cluster")]
)
def test_a_missing_extra_gives_its_install_line(refused, monkeypatch, line, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "kinestage.viewer", raising=False)
    assert f"pip install '.[{extra}]'" in refused(line)


def test_help_loads_no_physics(folder):
    arguments = [sys.executable, "-X", "importtime", "-m", "kinestage", "run", "--help"]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "--worlds" in result.stdout
    assert not re.search(r"\| +(mujoco|pxr|llvmlite|viser|rich)$", result.stderr, re.MULTILINE)


@pytest.mark.parametrize("seed", range(30))
def test_mutated_scenes_run_or_are_refused(folder, seed):
    rng = random.Random(seed)
    source = DEMO if seed % 2 else folder / "arm.xml"
    text = source.read_text()
    for _ in range(3):
        found = rng.choice(list(re.finditer(r"(?<![\w.])-?\d[\d.]*|(?<=<)/Sweeper[\w/]*", text)))
        choices = ["/Gone", "/Sweeper"] if found[0][0] == "/" else ["0", "-1", "nan", "inf", "1e30", "1e-30"]
        text = text[: found.start()] + rng.choice(choices) + text[found.end() :]
    (folder / f"s{source.suffix}").write_text(text)
    result = CliRunner().invoke(
        app, ["run", f"s{source.suffix}", "--seconds", "0.02", "--out", "a.npz"], catch_exceptions=False
    )
    if result.exit_code == 0:
        assert np.isfinite(np.load("a.npz")["body_q"]).all()
    else:
        assert "error: " in result.stderr
        assert "error: unexpected" not in result.stderr
        assert not (folder / "a.npz").exists()
