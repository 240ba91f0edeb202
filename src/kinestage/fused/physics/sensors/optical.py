"""Rangefinders and camera projections. All rays are cast in one loop, each lane in its own world."""

import math
from collections.abc import Iterable, Iterator
from itertools import accumulate

import numpy as np
from mujoco import mjtObj, mjtProjection

from kinestage.fused.physics.algebra import MINVAL, ZERO3, Frame, Mat, Vec, normalize, quat_to_mat, vec
from kinestage.fused.physics.collision.primitives import HFIELD, MESH, PLANE
from kinestage.fused.physics.data import Data
from kinestage.fused.physics.model import FieldLookup, TracedModel
from kinestage.fused.physics.rays.primitives import Ray, may_meet_ball
from kinestage.fused.physics.rays.sights import seen_geoms, static_sights
from kinestage.fused.physics.rays.surfaces import Packed
from kinestage.fused.physics.rays.targets import Nearest, RayTarget
from kinestage.fused.physics.rays.walk import items_on
from kinestage.jit import (
    Buffer,
    Int,
    Kind,
    Lookup,
    Mask,
    Real,
    Records,
    Var,
    divide,
    equal,
    highest_bit,
    lane_bits,
    logical_not,
    loop,
    only_if,
    per_lane,
    repeat_while,
    sincos,
    stage,
    to_real,
    where,
)
from kinestage.jit.gathers import lane_of

_FIELDS = ("dist", "dir", "origin", "point", "normal", "depth")  # in the order of their bits in `sensor_intprm`


def camera_frame(m: TracedModel, d: Data, camera: int) -> Frame:
    """Return the frame of a camera that is fixed to its body."""
    body = m.cam_bodyid[camera]
    return Frame(d.xpos[body] + d.xmat[body] @ m.cam_pos[camera], d.xmat[body] @ quat_to_mat(m.cam_quat[camera]))


def _lens(m: TracedModel, camera: int) -> tuple[Vec, Vec]:
    """Return the focal lengths and the principal point [pixels]. MuJoCo's sensors take the latter from the corner."""
    (width, height), sensor = m.cam_resolution[camera], m.cam_sensorsize[camera]
    sine, cosine = sincos(m.cam_fovy[camera] * (math.pi / 360))
    focal = 0.5 * height * divide(cosine, sine)
    given = Vec(
        divide(x, size) * count for x, size, count in zip(m.cam_intrinsic[camera], (*sensor,) * 2, (width, height) * 2)
    )
    lens = where((sensor[0] > 0) & (sensor[1] > 0), given, vec(focal, focal, width / 2, height / 2))
    return lens[:2], lens[2:]


def camera_projection(m: TracedModel, d: Data, site: int, camera: int) -> Vec:
    """Return where a site is in a camera's image [pixels]. As in MuJoCo, the principal point plays no part."""
    frame, (focal, _), (width, height) = camera_frame(m, d, camera), _lens(m, camera), m.cam_resolution[camera]
    x, y, z = frame.mat.T @ (d.site_xpos[site] - frame.pos)
    z = where(abs(z) < MINVAL, where(z < 0, -MINVAL, MINVAL), z)
    return vec(width / 2 - focal[0] * x / z, height / 2 + focal[1] * y / z)


def rangefinder_readings(m: TracedModel, d: Data, chosen: Iterable[int]) -> dict[int, Buffer]:
    """Return what some rangefinders read, before their cutoffs."""
    counts = {s: math.prod(m.cam_resolution[m.sensor_objid[s]]) if _on_camera(m, s) else 1 for s in chosen}
    if not counts:
        return {}
    starts, total = dict(zip(counts, accumulate(counts.values(), initial=0))), sum(counts.values())
    rays = Records(total, {"origin": 3, "dir": 3, "slant": None, "dist": None, "normal": 3}, ["body"])
    for s, start in starts.items():
        for index, ray, slant, body in _rays_of(m, d, s):
            record = rays[start + index]
            record["origin"], record["dir"], record["slant"], record["body"] = *ray, slant, body
    scene = _SensedScene(m, d)
    with stage("rangefinders"):
        for index in loop(total):
            record = rays[index]
            nearest = scene.cast(Ray(Vec(record["origin"]), Vec(record["dir"])), record["body"])
            record["dist"], record["normal"] = where(nearest.found(), nearest.distance.get(), -1.0), nearest.normal()
    return {s: _reading(m, s, rays, starts[s], count) for s, count in counts.items()}


def _on_camera(m: TracedModel, s: int) -> bool:
    return bool(m.sensor_objtype[s] == mjtObj.mjOBJ_CAMERA)


def _rays_of(m: TracedModel, d: Data, s: int) -> Iterator[tuple[Int, Ray, Real, int]]:
    """In a `for` statement, visit a sensor's rays: the number, the ray, depth over distance, and the body it is on."""
    element = m.sensor_objid[s]
    if not _on_camera(m, s):
        yield 0, Ray(d.site_xpos[element], d.site_xmat[element].column(2)), 1.0, m.site_bodyid[element]
        return
    frame, (focal, centre), (width, height) = camera_frame(m, d, element), _lens(m, element), m.cam_resolution[element]
    for pixel in loop(width * height):
        x, y = to_real(pixel - pixel // width * width) + 0.5, to_real(pixel // width) + 0.5
        if m.cam_projection[element] == mjtProjection.mjPROJ_ORTHOGRAPHIC:  # the view is square, whatever the image
            offset, direction = vec(x / width - 0.5, 0.5 - y / height, 0.0) * m.cam_fovy[element], vec(0.0, 0.0, -1.0)
        else:
            offset, direction = ZERO3, normalize(vec((x - centre[0]) / focal[0], (centre[1] - y) / focal[1], -1.0))[0]
        yield pixel, Ray(frame.pos + frame.mat @ offset, frame.mat @ direction), -direction[2], m.cam_bodyid[element]


def _reading(m: TracedModel, s: int, rays: Records, start: int, count: int) -> Buffer:
    values, wanted = Buffer(m.sensor_dim[s]), [name for i, name in enumerate(_FIELDS) if m.sensor_intprm[s][0] >> i & 1]
    for index in loop(count):
        record = rays[start + index]
        ray, distance = Ray(Vec(record["origin"]), Vec(record["dir"])), record["dist"]
        fields = {
            "dist": [distance],
            "dir": where(distance >= 0, ray.direction, ZERO3),
            "origin": ray.origin,
            "point": where(distance >= 0, ray.at(distance), ZERO3),
            "normal": record["normal"],
            "depth": [where(distance >= 0, distance * record["slant"], -1.0)],
        }
        values.write([x for name in wanted for x in fields[name]], index * (m.sensor_dim[s] // count))
    return values


class _SensedScene:
    """The geoms that rays meet: a list of the planes and of those that move, and a tree of the others."""

    def __init__(self, m: TracedModel, d: Data) -> None:
        self._m, self._static = m, static_sights(m.mj_model).tolist()
        self._listed = np.setdiff1d(np.flatnonzero(seen_geoms(m.mj_model)), self._static).astype(int).tolist()
        self._ids, self._kinds = Lookup(self._listed, Kind.INT), m.array("geom_type")
        self._centres = FieldLookup(d.geom_xpos, self._listed)
        self._axes = [
            FieldLookup([d.geom_xmat[g][row] for g in self._listed], range(len(self._listed))) for row in range(3)
        ]
        self._radii = FieldLookup(m.geom_rbound, self._listed)
        # A body that moves stands for the world here, so that the static ones stay a table of constants.
        carriers = [body * (weld == 0) for body, weld in enumerate(m.body_weldid)]
        self._body_pos, self._body_quat = FieldLookup(d.xpos, carriers), FieldLookup(d.xquat, carriers)
        self._bodies, self._tree = m.array("geom_bodyid"), (m.array("sight_boxes"), m.array("sight_links"))
        self._surfaces = Packed(m.array("sight_reals"), m.array("sight_ints"))

    def cast(self, ray: Ray, own_body: Int) -> Nearest:
        """Return a ray's nearest hit on the geoms of other bodies."""
        m, nearest = self._m, Nearest(ray, self._surfaces)
        for index in loop(len(self._listed)):
            geom, centre = self._ids[index], self._centres[index]
            near = equal(self._kinds[geom], PLANE) | may_meet_ball(ray, centre, self._radii[index])
            for _ in only_if(near & logical_not(equal(self._bodies[geom], own_body))):
                self._meet(nearest, geom, Frame(centre, Mat(row[index] for row in self._axes)), self._listed)
        for geom in items_on(*self._tree, ray, nearest.distance) if self._static else ():
            body = self._bodies[geom]
            for _ in only_if(logical_not(equal(body, own_body))):
                turn = quat_to_mat(self._body_quat[body])
                centre = self._body_pos[body] + turn @ m.gather("geom_pos", geom)
                self._meet(nearest, geom, Frame(centre, turn @ quat_to_mat(m.gather("geom_quat", geom))), self._static)
        return nearest

    def _meet(self, nearest: Nearest, geom: Int, frame: Frame, among: list[int]) -> None:
        kind, kinds = self._kinds[geom], sorted({self._m.geom_type[g] for g in among})
        target = RayTarget(*frame, self._m.gather("geom_size", geom), ZERO3, ZERO3, ZERO3, kind, 0, 0, geom)
        if MESH not in kinds and HFIELD not in kinds:
            nearest.meet(target, kinds)
            return
        directory, has_surface = self._surfaces.part(0), equal(kind, MESH) | equal(kind, HFIELD)
        for dataid, lanes in self._each_dataid(geom):
            entry = dataid + where(equal(kind, HFIELD), directory.ints[0], 0)
            size = where(has_surface, Vec(directory.reals.row(entry, 3)), target.size)
            nearest.meet(target._replace(size=size, surface=directory.ints[1 + entry]), kinds, lanes)

    def _each_dataid(self, geom: Int) -> Iterator[tuple[Int, Mask]]:
        """In a `for` statement, visit each mesh or height field that a geom has in some lanes, with those lanes."""
        dataid = self._m.dataid(geom)
        if "geom_dataid" not in self._m.varying:
            yield lane_of(dataid, 0), True
            return
        left = Var(lane_bits(True), Kind.INT)
        for _ in repeat_while(lambda: left.get() > 0):
            one = lane_of(dataid, highest_bit(left.get()))
            lanes = equal(dataid, per_lane(one))
            left.add(-lane_bits(lanes))
            yield one, lanes
