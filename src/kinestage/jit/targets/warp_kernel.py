"""Has Warp compile the source of a traced program, and launches it with a thread for each task."""

import functools
import hashlib
from pathlib import Path
from typing import Any

from kinestage.device import Device, WarpArray, using, wp
from kinestage.jit.cache import Binary
from kinestage.jit.targets.warp_source import BLOCK

# Small blocks spread a few thousand threads over all of a GPU. Fast maths would break the tests for NaN.
_OPTIONS = {"enable_backward": False, "fast_math": False, "block_dim": BLOCK}


class WarpKernel:
    """A program that any Warp device can run.

    Attributes:
        digest: Tells its source from others.
        workspace_bytes: What one thread needs.
    """

    def __init__(self, binary: Binary) -> None:
        self.digest, self.workspace_bytes = hashlib.sha256(binary.code).hexdigest(), binary.workspace

        def traced(workspace: wp.uint64, argument: wp.int64, thread: int):  # type: ignore[no-untyped-def]
            ...

        program = wp.func_native(binary.code.decode())(traced)

        def kinestage_traced(workspace: wp.uint64, argument: wp.int64) -> None:
            program(workspace, argument, wp.tid())

        self._kernel: Any = wp.kernel(kinestage_traced, module="unique", module_options=_OPTIONS, grid_stride=False)

    def load(self, device: Device) -> None:
        """Compile it for a device now, if Warp's cache does not have it."""
        with using(device):
            wp.load_module(self._kernel.module, device, block_dim=BLOCK if device.is_cuda else 1)

    def workspace(self, threads: int, device: Device) -> WarpArray:
        """Return a workspace of zeros for so many threads."""
        return wp.zeros((-(-threads // BLOCK), max(1, BLOCK * self.workspace_bytes // 8)), wp.int64, device)

    def launch(self, workspace: WarpArray, argument: int, threads: int) -> None:
        """Run it on the current stream of the workspace's device, with `argument` and each thread's number."""
        wp.launch(self._kernel, threads, [workspace.ptr, argument], device=workspace.device, block_dim=BLOCK)

    def compile_for(self, architecture: int, folder: Path) -> Path:
        """Compile it for a kind of GPU, such as 90 for sm_90, which needs no driver. Return the cubin."""
        with using("cpu"):
            return Path(wp.compile_aot_module(self._kernel.module, None, architecture, folder, use_ptx=False)[0])


@functools.lru_cache(maxsize=64)
def of_source(binary: Binary) -> WarpKernel:
    """Return the kernel of a source. Those made lately are shared."""
    return WarpKernel(binary)
