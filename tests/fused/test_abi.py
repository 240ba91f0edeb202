"""The gate refuses a MuJoCo whose narrow phase differs from what the kernel calls."""

import shutil
from pathlib import Path

import mujoco
import pytest
from fused.random_models import random_model

from kinestage.fused import unsupported
from kinestage.fused.abi import interface_mismatch

HEADER = Path(mujoco.HEADERS_DIR, "mjdata.h").read_text(encoding="utf-8")


@pytest.fixture
def header(tmp_path, monkeypatch):
    shutil.copy(Path(mujoco.HEADERS_DIR, "mjmodel.h"), tmp_path)
    monkeypatch.setattr(mujoco, "HEADERS_DIR", str(tmp_path))
    interface_mismatch.cache_clear()
    yield tmp_path / "mjdata.h"
    interface_mismatch.cache_clear()


@pytest.mark.parametrize(
    ("old", "new", "culprit"),
    [
        ("} mjPreContact;", "int feature;\n} mjPreContact;", "mjPreContact"),
        ("mjtNum normal[3];", "mjtNum normal[4];", "mjPreContact"),
        ("mjtNum normal[3];", "float normal[3];", "mjPreContact"),
        ("mjPreContact_", "mjOther_", "mjPreContact"),
        ("mjPreContact* con, int g1", "mjPreContact* con, int room, int g1", "mjfCollision"),
    ],
)
def test_a_changed_interface_is_refused(header, old, new, culprit):
    header.write_text(HEADER.replace(old, new), encoding="utf-8")
    assert culprit in unsupported(random_model(0, ()))


def test_comments_and_spacing_do_not_matter(header):
    header.write_text(HEADER.replace("mjtNum normal[3];", "mjtNum   normal[3]; // {unit; int}"), encoding="utf-8")
    assert unsupported(random_model(0, ())) is None


def test_a_missing_header_is_refused(header):
    assert str(header) in unsupported(random_model(0, ()))
