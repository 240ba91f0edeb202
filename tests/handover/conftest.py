import pytest


@pytest.fixture(autouse=True, scope="module")
def quick_kernels():
    """With an empty cache, it would take minutes to differentiate and optimize Newton's kernels."""
    config = pytest.importorskip("warp").config
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(config, "optimization_level", 0)
        patch.setattr(config, "enable_backward", False)
        yield
