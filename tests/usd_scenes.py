"""Compose small USD scenes, import them and run them."""

import numpy as np
from usd_text import usda

import kinestage as ks

SI = 'metersPerUnit = 1\nupAxis = "Z"'
BODY = "PhysicsRigidBodyAPI PhysicsCollisionAPI PhysicsMassAPI"
COLLIDER = "PhysicsCollisionAPI PhysicsMassAPI"
NO_GRAVITY = 'def PhysicsScene "scene" { float physics:gravityMagnitude = 0 }'


def vec(values):
    return "(" + ", ".join(repr(float(value)) for value in values) + ")"


def quat(xyzw):
    return vec(np.roll(xyzw, 1))


def prim(kind, name, schemas="", *lines, at=None, turn=None, scale=None):
    """A prim with space-separated `schemas`; `lines` are properties or child prims, and `turn` is xyzw."""
    ops = {"double3 xformOp:translate": at, "quatd xformOp:orient": turn, "double3 xformOp:scale": scale}
    ops = {op: quat(value) if "quat" in op else vec(value) for op, value in ops.items() if value is not None}
    lines = [*(f"{op} = {value}" for op, value in ops.items()), *lines]
    if ops:
        lines.insert(0, f"uniform token[] xformOpOrder = {[op.split()[1] for op in ops]}")
    return f'def {kind} "{name}" (apiSchemas = {schemas.split()}) {{\n' + "\n".join(lines) + "\n}"


def cube(name, *lines, schemas=BODY, size=0.2, **pose):
    return prim("Cube", name, schemas, f"double size = {size}", *lines, **pose)


def ball(name, *lines, schemas=BODY, radius=0.05, **pose):
    return prim("Sphere", name, schemas, f"double radius = {radius}", *lines, **pose)


def site(name, **pose):
    return ball(name, schemas="MjcSiteAPI", radius=0.01, **pose)


def mesh(name, points, polygons, *lines, schemas="PhysicsCollisionAPI", **pose):
    arrays = (
        f"point3f[] points = [{', '.join(map(vec, points))}]",
        f"int[] faceVertexCounts = {[len(polygon) for polygon in polygons]}",
        f"int[] faceVertexIndices = {[int(index) for polygon in polygons for index in polygon]}",
    )
    return prim("Mesh", name, schemas, *arrays, *lines, **pose)


def joint(kind, name, body0, body1, *lines, schemas="", pos0=None, pos1=None, axis=None):
    """A `Physics<kind>Joint` between prims at the root; None is the world."""
    own = [f"rel physics:body{side} = </{body}>" for side, body in enumerate((body0, body1)) if body]
    own += [f"point3f physics:localPos{side} = {vec(pos)}" for side, pos in enumerate((pos0, pos1)) if pos is not None]
    own += [f'token physics:axis = "{axis}"'] if axis else []
    return prim(f"Physics{kind}Joint", name, schemas, *own, *lines)


def locked(*free):
    """The lines of a D6 joint with only the axes `free`."""
    names = [name for name in ("transX", "transY", "transZ", "rotX", "rotY", "rotZ") if name not in free]
    return "\n".join(f"float limit:{name}:physics:low = 1\nfloat limit:{name}:physics:high = -1" for name in names)


GROUND = prim("Plane", "ground", "PhysicsCollisionAPI")


def text(*prims, header=SI):
    return usda(f"(\n{header}\n)\n" + "\n".join(prims))


def load(*prims, header=SI, builder=None, **options):
    builder = builder or ks.ModelBuilder()
    builder.add_usd(text(*prims, header=header), **options)
    return builder.finalize()


def compiled(model):
    return ks.solvers.SolverMuJoCo(model, backend="native").mj_model


def run(model, seconds, ctrl=None):
    """The state after `seconds`."""
    solver, state, control = ks.solvers.SolverMuJoCo(model, backend="native"), model.state(), model.control()
    if ctrl is not None:
        control.mujoco.ctrl[:] = ctrl
    solver.step(state, state, control, None, None, substeps=round(seconds / model.mujoco.timestep[0]))
    return state


def codes(caplog):
    """The logged (code, prim path) pairs."""
    return {(record.diagnostic_code, record.prim_path) for record in caplog.records}


def close(actual, expected, tolerance=1e-6):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=tolerance, atol=tolerance)
