"""`SolverMuJoCo.raycast`."""

from typing import NamedTuple, NoReturn

import numpy as np
from mujoco import mjMINVAL
from numpy.typing import ArrayLike

from kinestage.fused.cpu.rays import RayBundle
from kinestage.fused.kernels.ports import Addresses
from kinestage.model.enums import MAXVAL, ShapeFlags
from kinestage.solvers.rays.optics import Optics
from kinestage.solvers.rays.reading import Fixture, TakenColumns, check_name
from kinestage.solvers.rays.scene import ShapeChoice
from kinestage.spatial import Arr, normalize, quat_to_matrix

_ALIGNMENTS = ("full", "yaw")
_IN_THE_WORLD = {"frames": np.eye(3, 4)[None], "carriers": np.array([-1])}


class RayHits(NamedTuple):
    """Where rays first meet a shape.

    Attributes:
        distance: In multiples of each direction's length, or -1 for none; (worlds, rays).
        shape: The model's row, or -1; (worlds, rays).
        normal: The outward unit normal in world axes, or zeros; (worlds, rays, 3).
    """

    distance: Arr
    shape: Arr
    normal: Arr


def cast_rays(
    optics: Optics,
    source: Addresses,
    worlds: Arr,
    choice: ShapeChoice,
    origins: ArrayLike,
    directions: ArrayLike,
    frame: str | int | None,
    align: str,
) -> RayHits:
    """Check the arguments of `SolverMuJoCo.raycast`, and cast."""
    if align not in _ALIGNMENTS:
        raise ValueError(f"align must be one of {', '.join(_ALIGNMENTS)}; got {align!r}")
    if frame is not None:
        check_name(frame, "frame")
    elif align != "full":
        raise ValueError(f"align={align!r} needs a frame to turn with")
    rays = _checked_rays(origins, directions, len(worlds))
    where = _IN_THE_WORLD
    if frame is not None:
        where = optics.keep(("frame", frame), lambda: _frame_fixture(optics.columns, frame)).read(worlds)
    optics.place_bodies(source, worlds)
    bundle = RayBundle(rays[0], rays[1], where["frames"], where["carriers"], align == "yaw")
    return RayHits(**optics.cast(bundle, worlds, choice, RayHits._fields))


def affine(poses: Arr) -> Arr:
    """Return poses, (n, 7), as their axes and then their positions, (n, 3, 4)."""
    poses = np.asarray(poses, float)
    return np.concatenate([quat_to_matrix(normalize(poses[:, 3:])), poses[:, :3, None]], -1)


def _frame_fixture(columns: TakenColumns, frame: str | int) -> Fixture:
    sites = [columns.of_group(group, "shape_flags") & ShapeFlags.SITE != 0 for group in columns.groups]
    try:
        rows = columns.row_in_each_world("shape", frame, "site", sites)
    except KeyError as no_site:
        try:
            return Fixture(columns, columns.row_in_each_world("body", frame, "body"), (), _on_body, f"body {frame!r}")
        except KeyError as no_body:
            raise KeyError(f"frame: {no_site.args[0]}, and {no_body.args[0]}") from None
    return Fixture(columns, rows, ("shape_body", "shape_transform"), _on_site, f"site {frame!r}")


def _on_body(body: dict[str, Arr]) -> dict[str, Arr]:
    return {"frames": _IN_THE_WORLD["frames"].repeat(len(body["row"]), 0), "carriers": body["row"]}


def _on_site(site: dict[str, Arr]) -> dict[str, Arr]:
    return {"frames": affine(site["shape_transform"]), "carriers": site["shape_body"]}


def _checked_rays(origins: ArrayLike, directions: ArrayLike, worlds: int) -> list[Arr]:
    """Return both as (1 or worlds, rays, 3)."""
    origins, directions = _vectors(origins, "origins", worlds), _vectors(directions, "directions", worlds)
    counts = origins.shape[1], directions.shape[1]
    if counts[0] != counts[1] and 1 not in counts:
        raise ValueError(f"origins has {counts[0]} rays but directions has {counts[1]}")
    count = counts[counts[0] == 1]
    return [each if each.shape[1] == count else each.repeat(count, 1) for each in (origins, directions)]


def _vectors(given: ArrayLike, name: str, worlds: int) -> Arr:
    forms = f"{name} must be numbers of shape ({worlds}, rays, 3), (rays, 3) or (3,)"
    try:
        array = np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{forms}: {error}") from None
    if array.shape[-1:] != (3,) or array.shape[:-2] not in ((), (1,), (worlds,)):
        raise ValueError(f"{forms}, got {array.shape}")
    if not -MAXVAL <= array.min(initial=0.0) <= array.max(initial=0.0) <= MAXVAL:
        _refuse(array, name, ~(np.abs(array) <= MAXVAL).all(-1), f"is not finite, or is beyond {MAXVAL:g}")
    if name == "directions":
        moves = np.abs(array) >= mjMINVAL
        if not (usable := moves[..., 0] | moves[..., 1] | moves[..., 2]).all():
            _refuse(array, name, ~usable, "is zero")
    return array[(None,) * (3 - array.ndim)]


def _refuse(array: Arr, name: str, bad: Arr, problem: str) -> NoReturn:
    at = np.argwhere(bad)[0].tolist()
    raise ValueError(f"{name}{at or ''} = {array[tuple(at)].tolist()} {problem}")
