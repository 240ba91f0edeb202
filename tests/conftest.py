import gc
import os
import sys
from pathlib import Path

import pytest

from kinestage.jit.targets import machine

NOT_ABOUT_KERNELS = (
    *("binding/*", "formats/*", "handover/*", "helpers/*", "model/*", "porting/*", "usd/*", "apps/test_scenes.py"),
    *(f"gradients/test_{name}.py" for name in ("colliders", "parameters", "stages", "steps")),
    *(f"solver/test_{name}.py" for name in ("assets", "collisions", "joints", "materials", "rows", "worlds")),
    *("apps/test_examples.py", "apps/test_film.py", "solver/test_drives.py", "solver/test_outputs.py"),
    *(f"fused/test_{name}.py" for name in ("coatings", "constants", "discrete", "history", "other_solvers", "solver")),
)
"""These test what a model means or how the physics is written, on hundreds of models,
and would spend half their time in LLVM's optimizer."""


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of objects and next to no garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def own_kernel_cache(tmp_path_factory):
    """A run compiles its own kernels, which its workers share, and leaves the user's cache alone."""
    own = tmp_path_factory.getbasetemp()
    of_the_run = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KINESTAGE_CACHE", str(of_the_run / "cache"))
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_warp_compiles():
    """Warp's CPU device takes a few steps here, and would spend far longer on optimizing their kernels."""
    if "warp" in sys.modules and not os.environ.get("KINESTAGE_DEVICE"):
        sys.modules["warp"].config.optimization_level = 0


@pytest.fixture(scope="module", autouse=True)
def settled_heap():
    """Spare the collector the modules and tests that are loaded: tracing a kernel would have it walk them often."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def optimization(request):
    """Compile without optimizing, in the files that are not about kernels."""
    with pytest.MonkeyPatch.context() as patch:
        if any(map(request.path.match, NOT_ABOUT_KERNELS)):
            target = machine.host()._replace(level=0)
            patch.setattr(machine, "host", lambda: target)
        yield


@pytest.fixture(scope="session")
def corpus():
    """The folder of third-party models; tests that need it skip without it."""
    folder = os.environ.get("KINESTAGE_CORPUS")
    if not folder:
        pytest.skip("set KINESTAGE_CORPUS to the folder of third-party models")
    return Path(folder)
