"""Runs the kernel that casts rays."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from kinestage.fused.cpu.launch import load_physics_kernel
from kinestage.fused.kernels.rays import RAY_ARGUMENTS, trace_rays
from kinestage.jit.loading import vector_lanes
from kinestage.jit.pool import Launch, Part, Pool
from kinestage.spatial import Arr

_RAYS_PER_TASK = 4096
_RAYS_PER_LAUNCH = 1 << 19  # for each thread; Python sees Ctrl-C between launches
_SHARED_FROM = 2048  # rays in a call, from which the other threads are woken


class RayBundle(NamedTuple):
    """The rays of some worlds. Each array has a row for each of those worlds, or one for all.

    Attributes:
        origins: (1 or worlds, rays, 3).
        directions: (1 or worlds, rays, 3).
        frames: The affine maps that take them to the frame of a body, (1 or worlds, 3, 4).
        carriers: That body's row, or -1 for the world, (1 or worlds,).
        yaw: Whether they turn only with the heading of their frame.
        width: If they are the pixels of an image, how many a row has.
    """

    origins: Arr
    directions: Arr
    frames: Arr
    carriers: Arr
    yaw: bool = False
    width: int = 0


class RayCaster:
    """The kernel for some of `kernels.rays.RESULTS`, with its arguments."""

    def __init__(self, results: Sequence[str], dtype: np.dtype, pool: Pool) -> None:
        self._results, self._dtype, self._lanes = results, dtype, vector_lanes(dtype)
        kernel = load_physics_kernel(partial(trace_rays, results), ("rays", results), dtype)
        self._arguments = np.zeros(len(RAY_ARGUMENTS), np.int64)
        self._launch = Launch(pool, [Part(kernel, self._arguments)])
        self._order: dict[tuple[int, int], Arr] = {}

    def cast(self, rays: RayBundle, worlds: Arr, scene: Mapping[str, int], room: int) -> dict[str, Arr]:
        """Return the results, (worlds, rays, ...).

        Args:
            rays: The rays.
            worlds: The worlds that they are for.
            scene: The arguments that describe the model and the state.
            room: The most that a world needs, by `kernels.rays.room_needed`.
        """
        count, threads = rays.origins.shape[1], self._launch.threads
        forms = {
            "distance": ((), self._dtype),
            "shape": ((), np.int32),
            "normal": (3, self._dtype),
            "rgb": (3, np.uint8),
        }
        results = {name: np.empty((len(worlds), count), forms[name][::-1]) for name in self._results}
        if not (len(worlds) and count):
            return results
        if (count, rays.width) not in self._order:
            self._order = {(count, rays.width): _packet_order(count, rays.width, self._lanes)}
        order = self._order[count, rays.width]
        stacked = {name: np.ascontiguousarray(each, self._dtype) for name, each in zip(rays._fields, rays[:3])}
        stacked["room"] = np.empty((threads, room + 64), self._dtype)  # the threads' do not share a cache line
        stacked["carriers"] = np.ascontiguousarray(rays.carriers, np.int64)
        arrays = {**stacked, **results, "worlds": worlds, "order": order}
        numbers = {**scene, "yaw": rays.yaw} | {name: each.ctypes.data for name, each in arrays.items()}
        numbers |= {f"{name}_stride": each.strides[0] * (len(each) > 1) for name, each in stacked.items()}
        packets = len(order) // self._lanes
        share = min(_RAYS_PER_TASK // self._lanes, packets)
        numbers |= {
            "rays": count,
            "packets": packets,
            "packets_per_task": share,
            "tasks_per_world": -(-packets // share),
        }
        self._arguments[:] = [numbers.get(name, 0) for name in RAY_ARGUMENTS]

        tasks, at_once = len(worlds) * numbers["tasks_per_world"], threads * _RAYS_PER_LAUNCH // (share * self._lanes)
        run = self._launch.run if len(worlds) * count >= _SHARED_FROM and tasks > 1 else self._launch.run_alone
        for first in range(0, tasks, at_once):
            self._arguments[:2] = min(at_once, tasks - first), first
            run()
        return results


def _packet_order(count: int, width: int, lanes: int) -> Arr:
    """Return the rays in the order in which they fill the lanes: an image's in small tiles. Spare lanes repeat one."""
    down = 1 << (lanes.bit_length() - 1) // 2 if width else 1
    grid, across = np.arange(count, dtype=np.int32).reshape(-1, width or count), lanes // down
    grid = np.pad(grid, ((0, -len(grid) % down), (0, -grid.shape[1] % across)), "edge")
    return grid.reshape(-1, down, grid.shape[1] // across, across).swapaxes(1, 2).ravel()
