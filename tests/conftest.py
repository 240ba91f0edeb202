import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def corpus():
    """The folder of third-party models; tests that need it skip without it."""
    folder = os.environ.get("KINESTAGE_CORPUS")
    if not folder:
        pytest.skip("set KINESTAGE_CORPUS to the folder of third-party models")
    return Path(folder)
