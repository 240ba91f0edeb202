"""The kernel that casts rays. It reads its scene at run time, so one serves all models.

A task is a run of rays in one world, and the lanes hold neighbouring rays. Each world has two trees: one over the
shapes that never move, which worlds share, and one over the rest, whose boxes each task fits to the bodies' poses.
"""

from collections.abc import Collection, Sequence
from functools import reduce

from kinestage.fused.physics.algebra import MINVAL, Frame, Mat, Vec, cross, norm, normalize, quat_to_mat, vec
from kinestage.fused.physics.box_tree import CHILDREN, EMPTY_BOX, NODE_LINKS, NODE_REALS, SLACK
from kinestage.fused.physics.rays.primitives import Ray
from kinestage.fused.physics.rays.surfaces import Packed
from kinestage.fused.physics.rays.targets import TARGET_REALS, Nearest, RayTarget
from kinestage.fused.physics.rays.walk import beams, items_met
from kinestage.jit import (
    Buffer,
    ForeignArray,
    Int,
    Real,
    Records,
    equal,
    loop,
    maximum,
    minimum,
    stage,
    when,
    where,
)
from kinestage.jit.foreign import get_lane, peek, poke, to_int
from kinestage.jit.gathers import lane_of
from kinestage.jit.pool import seat_of
from kinestage.jit.rows import RowMover
from kinestage.jit.trace import current

RESULTS = ("distance", "shape", "normal", "rgb")
"""What a kernel can write for each ray: a real, an int32, three reals, and three bytes."""

RAY_ARGUMENTS = (
    "tasks",
    "first_task",  # a call may take several launches
    "tasks_per_world",
    "packets_per_task",  # a packet is the rays that share a vector
    "packets",  # in a world
    "rays",  # in a world
    "yaw",  # whether the rays turn with their frame only about the up axis
    "worlds",  # this and all the rest but the strides are addresses. int64s: the worlds of the call
    "order",  # int32s: the rays of each packet
    "origins",  # reals, (rays, 3)
    "origins_stride",  # bytes from one world of the call to the next, or 0
    "directions",
    "directions_stride",
    "frames",  # reals, (3, 4): the affine map from the rays' frame to that of a body
    "frames_stride",
    "carriers",  # an int64: that body's row
    "carriers_stride",
    "scenes",  # int64s: `SCENE` for each world of the model
    "surface_reals",
    "surface_ints",
    "body_q",  # its row -1 is the identity, for the world
    "up",  # 3 reals
    "room",  # for the moving shapes of one world
    "room_stride",  # bytes from one thread's to the next
    *RESULTS,
)

SCENE = (
    "moving_count",
    "moving_nodes",
    "moving_reals",  # this and the rest are addresses. The rows of `RayTarget`s, in their bodies' frames
    "moving_ints",
    "moving_links",
    "fixed_reals",
    "fixed_ints",
    "fixed_links",
    "fixed_boxes",
    "shape_rows",  # int64s: the model's row for each shape's number
    "body_rows",  # and for each of the world's bodies
)
"""What the kernel is given for each world."""

_TREE = ("reals", "ints", "boxes", "links")
_BOUNDS = 12  # reals: the boxes about the two trees
_AMBIENT, _HEADLIGHT, _SKYLIGHT = 0.3, 0.4, 0.3


def room_needed(shapes: int, nodes: int) -> int:
    """Return how many reals a task needs for a world's moving shapes: their rows, their boxes and their tree's."""
    return _BOUNDS + shapes * (TARGET_REALS + 6) + nodes * NODE_REALS


def _fields(address: Int, names: Sequence[str]) -> dict[str, Int]:
    return {name: peek(address + 8 * place) for place, name in enumerate(names)}


def trace_rays(results: Collection[str], seat: Int, task: Int) -> None:
    """Write some of `RESULTS`, as (worlds of the call, rays, ...) arrays."""
    address, thread = seat_of(seat)
    with when(task >= 0):
        call = _fields(address, RAY_ARGUMENTS)
        task = task + call["first_task"]
        place = task // call["tasks_per_world"]
        scene = _fields(call["scenes"] + 8 * len(SCENE) * peek(call["worlds"] + 8 * place), SCENE)
        room = call["room"] + thread * call["room_stride"]
        scene |= _place_moving(scene, call["body_q"], room + _BOUNDS * current().dtype.itemsize)
        first = (task - place * call["tasks_per_world"]) * call["packets_per_task"]
        trees, frame, lanes = _trees(scene), _ray_frame(call, place), current().lanes
        for index, kind in enumerate(("moving", "fixed")):
            _store(room + index * (6 * current().dtype.itemsize), _about_children(scene[f"{kind}_boxes"], 0))
        with stage("rays"):
            for packet in loop(minimum(call["packets"], first + call["packets_per_task"]), first):
                rays = ForeignArray(call["order"], "int32").row(packet, lanes)
                nearest = _cast(call, scene["shape_rows"], trees, room, _load_ray(call, place, frame, rays))
                _store_results(results, call, nearest, [place * call["rays"] + ray for ray in rays])


def _store(address: Int, values: Sequence[Real]) -> None:
    """Write reals that are the same in all lanes."""
    buffer = Buffer.of(values)
    for i in range(len(values)):
        poke(address + current().dtype.itemsize * i, get_lane(buffer, i, 0), "real")


def _body_frame(pose: Sequence[Real]) -> Frame:
    return Frame(Vec(pose[:3]), quat_to_mat(normalize(vec(pose[6], *pose[3:6]))[0]))


def _place_moving(scene: dict[str, Int], body_q: Int, room: Int) -> dict[str, Int]:
    """Put a world's moving shapes in the world's frame, and return where their rows and their tree's boxes are."""
    size, lanes, count = current().dtype.itemsize, current().lanes, scene["moving_count"]
    corners, boxes = (room + count * (size * reals) for reals in (TARGET_REALS, TARGET_REALS + 6))
    with stage("place"):  # here the lanes hold shapes
        mover, reals, pose = RowMover(), Buffer(TARGET_REALS), Buffer(7)
        for group in loop((count + lanes - 1) // lanes):
            rows = [minimum(group * lanes + lane, count - 1) for lane in range(lanes)]
            bodies = (RayTarget.read(Packed.at(scene["moving_reals"], scene["moving_ints"]), row).body for row in rows)
            mover.addresses.write(
                body_q + (7 * size) * where(body < 0, -1, peek(scene["body_rows"] + 8 * maximum(body, 0)))
                for body in bodies
            )
            mover.load(pose, 7)
            mover.addresses.write(scene["moving_reals"] + row * (size * TARGET_REALS) for row in rows)
            mover.load(reals, TARGET_REALS)
            target, (pos, turn) = RayTarget.of(reals.read()), _body_frame(pose.read())
            target = target._replace(pos=pos + turn @ target.pos, mat=turn @ target.mat)
            for first, values in ((room, target.reals()), (corners, _corners(target))):
                mover.addresses.write(first + row * (size * len(values)) for row in rows)
                mover.store(Buffer.of(values), len(values))
    with stage("fit"):
        _fit_tree(ForeignArray(scene["moving_links"], "int32"), scene["moving_nodes"], corners, boxes)
    return {"moving_reals": room, "moving_boxes": boxes}


def _corners(target: RayTarget) -> list[Real]:
    middle = target.pos + target.mat @ target.centre
    reach = Mat(Vec(map(abs, axis)) for axis in target.mat) @ target.half
    reach += [SLACK * reduce(maximum, reach + Vec(map(abs, middle)))] * 3
    return [*(middle - reach), *(middle + reach)]


def _fit_tree(links: ForeignArray, nodes: Int, item_corners: Int, boxes: Int) -> None:
    """Give each child its item's box, or the box about its own children, which come later."""
    size = current().dtype.itemsize
    for backward in loop(nodes):
        node = nodes - 1 - backward
        for child in loop(CHILDREN):
            link, slot = links[node * NODE_LINKS + child], boxes + size * (node * NODE_REALS + child * 6)
            with when(equal(link, 0)):
                _store(slot, EMPTY_BOX)
            with when(link < 0):
                _store(slot, ForeignArray(item_corners).row(-1 - link, 6))
            with when(link > 0):
                _store(slot, _about_children(boxes, link))


def _about_children(boxes: Int, node: Int) -> list[Real]:
    below = ForeignArray(boxes).row(node, NODE_REALS)
    return [reduce(minimum if i < 3 else maximum, below[i::6]) for i in range(6)]


def _trees(scene: dict[str, Int]) -> Records:
    """Return the moving shapes' tree and the fixed ones': their addresses, and where a walk through each begins."""
    trees = Records(2, {}, (*_TREE, "root"))
    for index, kind in enumerate(("moving", "fixed")):
        for name in _TREE:
            trees[index][name] = scene[f"{kind}_{name}"]
        links = ForeignArray(scene[f"{kind}_links"], "int32").row(0, CHILDREN)
        alone = equal(sum(where(equal(link, 0), 0, 1) for link in links), 1)  # as a floor is
        trees[index]["root"] = where(alone, sum(links), 0)
    return trees


def _ray_frame(call: dict[str, Int], place: Int) -> Frame:
    """Return the map from the frame of one world's rays to the world's."""
    numbers = ForeignArray(call["frames"] + place * call["frames_stride"])
    own = Mat(Vec(numbers.row(axis, 4)) for axis in range(3)).T
    pos, turn = _body_frame(
        ForeignArray(call["body_q"]).row(peek(call["carriers"] + place * call["carriers_stride"]), 7)
    )
    axes, up = turn @ Mat(own[:3]).T, Vec(ForeignArray(call["up"]).row(0, 3))
    # Under yaw alone, the first level axis stays in its vertical plane.
    first = where(up[0] > 0, vec(0.0, 1.0, 0.0), vec(1.0, 0.0, 0.0))
    level = axes @ first - up * (up @ (axes @ first))
    ahead = where(norm(level) < MINVAL, first, normalize(level)[0])
    second, left = cross(up, first), cross(up, ahead)
    yaw = Mat(first * a + second * b + up * c for a, b, c in zip(ahead, left, up))
    return Frame(pos + turn @ own[3], where(call["yaw"] > 0, yaw, axes))


def _load_ray(call: dict[str, Int], place: Int, frame: Frame, rays: list[Int]) -> Ray:
    starts = (call[name] + place * call[f"{name}_stride"] for name in ("origins", "directions"))
    origin, direction = (
        Vec(ForeignArray(tuple(start + ray * (3 * current().dtype.itemsize) for ray in rays)).row(0, 3))
        for start in starts
    )
    return Ray(frame.pos + frame.mat @ origin, frame.mat @ direction)


def _cast(call: dict[str, Int], shape_rows: Int, trees: Records, bounds: Int, ray: Ray) -> Nearest:
    nearest = Nearest(ray, Packed.at(call["surface_reals"], call["surface_ints"]))
    for beam in beams(ray):
        for index in loop(2):
            with when(beam.meets(ForeignArray(bounds).at(6 * index), 0, nearest.distance.get())[0]):
                tree = trees[index]
                boxes, links = Packed.at(tree["boxes"], tree["links"])
                for row in items_met(boxes, links, beam, nearest.distance, tree["root"]):
                    target = RayTarget.read(Packed.at(tree["reals"], tree["ints"]), row)
                    nearest.meet(target._replace(number=peek(shape_rows + 8 * target.number)))
    return nearest


def _lit(nearest: Nearest, up: Vec) -> Vec:
    """Return the colour under a light at the eye and one overhead."""
    normal, direction = nearest.normal(), nearest.ray.direction
    facing = (normal @ direction) / norm(direction)
    overhead = maximum(0.0, where(facing < 0, normal, -normal) @ up)
    return Vec(nearest.colour.get() * (_AMBIENT + _HEADLIGHT * abs(facing) + _SKYLIGHT * overhead))


def _store_results(results: Collection[str], call: dict[str, Int], nearest: Nearest, rays: list[Int]) -> None:
    size, up = current().dtype.itemsize, Vec(ForeignArray(call["up"]).row(0, 3))
    reals = {
        "distance": Buffer.of([where(nearest.found(), nearest.distance.get(), -1.0)]),
        "normal": Buffer.of(nearest.normal()),
    }
    rgb = Buffer.of([minimum(maximum(x, 0.0), 1.0) * 255 + 0.5 for x in _lit(nearest, up)])
    for lane, ray in enumerate(rays):
        for name in (name for name in reals if name in results):
            for i in range(width := reals[name].storage.size):
                poke(call[name] + ray * (size * width) + size * i, get_lane(reals[name], i, lane), "real")
        if "shape" in results:
            poke(call["shape"] + 4 * ray, lane_of(nearest.number.get(), lane), "int32")
        for i in range(3 if "rgb" in results else 0):
            poke(call["rgb"] + 3 * ray + i, to_int(get_lane(rgb, i, lane)), "int8")
