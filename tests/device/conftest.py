"""These tests run on the device that $KINESTAGE_DEVICE names, or else on Warp's CPU device, made as strict as a GPU."""

import ctypes
import os

import numpy as np
import pytest
from warp_scene import SCENE

import kinestage as ks

pytest.importorskip("mujoco_warp")

from kinestage.device import find_device, wp
from kinestage.model.placement import DeviceArray


@pytest.fixture
def device():
    return find_device(os.environ.get("KINESTAGE_DEVICE", "cpu"))


@pytest.fixture(autouse=True)
def host_reads(monkeypatch):
    """The size [bytes] of each array that is read. As from a GPU, that is a copy, and NumPy sees no device memory."""
    read, sizes = wp.array.numpy, []

    def numpy(self):
        assert not self.device.is_capturing, "a GPU cannot be waited for during a capture"
        values = np.array(read(self))
        sizes.append(values.nbytes)
        return values

    monkeypatch.setattr(wp.array, "numpy", numpy)
    monkeypatch.setattr(DeviceArray, "__array_interface__", property(lambda self: self.missing))
    with wp.ScopedLogLevel(wp.LOG_ERROR):
        yield sizes
    ctypes.CDLL(None).fflush(None)  # what a kernel printed must not show up in a later test


@pytest.fixture
def pair(device):
    """Make a scene's model on the device, and the same with NumPy's arrays."""

    def make(scene=None, worlds=3, dtype=np.float32):
        scene, builder = scene or SCENE.format(options=""), ks.ModelBuilder()
        if not isinstance(scene, ks.ModelBuilder):
            source, scene = scene, ks.ModelBuilder()
            scene.add_mjcf(source)
        builder.replicate(scene, worlds)
        return builder.finalize(device, dtype=dtype), builder.finalize(dtype=dtype)

    return make
