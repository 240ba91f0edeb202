import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def own_kernel_cache(tmp_path_factory):
    """Tests compile their own kernels, and leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KINESTAGE_CACHE", str(tmp_path_factory.mktemp("kernels")))
        yield


@pytest.fixture(scope="session")
def corpus():
    """The folder of third-party models; tests that need it skip without it."""
    folder = os.environ.get("KINESTAGE_CORPUS")
    if not folder:
        pytest.skip("set KINESTAGE_CORPUS to the folder of third-party models")
    return Path(folder)
