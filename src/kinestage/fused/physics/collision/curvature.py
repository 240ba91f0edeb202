"""How the nearest points of two solids move when one of them is curved.

An iteration closes in on such points by halving, so its own derivative means nothing. But they are where the surfaces
share a normal, and how that turns follows from the radii of curvature there.
"""

import math

from kinestage.fused.physics.algebra import MINVAL, Mat, Vars, Vec, cross, norm, normalize, times, vec, zeros
from kinestage.fused.physics.collision.primitives import BOX, CAPSULE, CYLINDER, ELLIPSOID, MESH
from kinestage.fused.physics.collision.solids import Solid
from kinestage.jit import Lookup, Mask, Real, loop, maximum, only_if, stage, where, with_slope, without_slope

_FLAT = 1e6  # [m] the radius of an edge or a face
_TILT = 5e-3  # [rad] within which a normal counts as that of an edge or a face; an iteration finds it to 1e-3
_PROBES = [vec(math.cos(0.3 + k * math.tau / 6), math.sin(0.3 + k * math.tau / 6)) for k in range(6)]


def with_rolling(first: Solid, second: Solid, point: Vec, normal: Vec, gap: Real, lanes: Mask) -> tuple[Vec, Vec, Real]:
    """Return the nearest point of the first solid's core, the normal, and the gap between the cores, with their slopes.

    All is in the first solid's frame, and the normal points away from it.
    """
    point, normal, gap = without_slope(point), without_slope(normal), without_slope(gap)
    across = normalize(cross(normal, where(abs(normal[0]) < 0.6, vec(1.0, 0.0, 0.0), vec(0.0, 1.0, 0.0))))[0]
    tangents = Mat((across, cross(normal, across)))
    own, other = (_radii(solid, side, tangents, lanes) for solid, side in ((first, normal), (second, -normal)))
    (a, b), (_, c) = (x + y for x, y in zip(own, other))
    determinant = (a + gap) * (c + gap) - b * b
    inverse = Mat(row / maximum(MINVAL, determinant) for row in (vec(c + gap, -b), vec(-b, a + gap)))

    # The point and the normal, as the second solid carries them along.
    frame, axes = second.frame, Mat(map(without_slope, second.frame.mat))
    carried = frame.pos + frame.mat @ (axes.T @ (point + normal * gap - without_slope(frame.pos)))
    shift, turn = tangents @ carried, tangents @ (frame.mat @ (axes.T @ normal))
    rolling = own @ inverse @ other
    wedged = rolling[0][0] + rolling[1][1] > 0.01 * _FLAT  # flat on flat, where the point could be anywhere
    slide = own @ (inverse @ shift) + where(wedged, zeros(2), rolling @ turn)
    tilt = inverse @ (shift + other @ turn)
    return (
        with_slope(point, tangents.T @ slide),
        with_slope(normal, tangents.T @ tilt),
        with_slope(gap, normal @ carried),
    )


def _radii(solid: Solid, outward: Vec, tangents: Mat, lanes: Mask) -> Mat:
    """Return the matrix [m] that takes a turn of the normal to the move of the core's farthest point along it."""
    entries = Vars(zeros(3))

    def add(direction: Vec, radius: Real) -> None:
        x, y = tangents @ direction
        entries.add(vec(x * x, x * y, y * y) * radius)

    with stage("curvature", frozen=True):
        axes, size = solid.frame.mat.T, solid.size
        for _ in only_if(solid.shape.among(ELLIPSOID)):
            stretched = times(axes @ outward, size)
            reach = norm(stretched)
            for axis, half in zip(axes, size):
                add(axis, half * half / reach)
            add(axes.T @ times(stretched, size), -1 / reach**3)
        for _ in only_if(solid.shape.among(CAPSULE, CYLINDER)):
            add(axes[2], where(abs(axes[2] @ outward) < _TILT, _FLAT, 0.0))
        for _ in only_if(solid.shape.among(CYLINDER)):
            around, sine = normalize(cross(axes[2], outward))
            add(around, size[0] / maximum(_TILT, sine))
            for tangent in tangents:
                add(tangent, where(sine < _TILT, _FLAT, 0.0))
        for _ in only_if(solid.shape.among(BOX, MESH)):
            corner, probes = solid.support(outward, lanes)[:3], [Lookup(column) for column in zip(*_PROBES)]
            for k in loop(len(_PROBES)):
                tilted = outward + tangents.T @ vec(probes[0][k], probes[1][k]) * _TILT
                edge, length = normalize(solid.support(tilted, lanes)[:3] - corner)
                add(edge, where(length > 1e-9, _FLAT, 0.0))
    xx, xy, yy = without_slope(entries.get())
    return Mat((vec(xx, xy), vec(xy, yy)))
