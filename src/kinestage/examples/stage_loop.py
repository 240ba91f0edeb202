"""The stage loop: an application steers a drive through the stage, and reads the motion back from it."""

import numpy as np

import kinestage as ks
from kinestage.solvers import SolverMuJoCo
from kinestage.stage import Stage, population

SCENE = """#usda 1.0
(
    metersPerUnit = 0.01
    upAxis = "Z"
)

def Sphere "Bob" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"])
{
    double radius = 5
    double3 xformOp:translate = (50, 0, 0)
    uniform token[] xformOpOrder = ["xformOp:translate"]
}

def PhysicsRevoluteJoint "Pivot" (prepend apiSchemas = ["PhysicsDriveAPI:angular"])
{
    rel physics:body1 = </Bob>
    point3f physics:localPos1 = (-50, 0, 0)
    uniform token physics:axis = "Z"
    float drive:angular:physics:stiffness = 2000
    float drive:angular:physics:damping = 400
}
"""


def main() -> None:
    """Swing a bob to 90 degrees, and check its place in the stage's own centimetres."""
    stage = Stage()
    population.open_usd_from_string_with_desc(stage, SCENE, ordinal=1, descs=ks.population_desc())
    stage.advance_write_floor(ordinal=1).wait()

    builder = ks.ModelBuilder()
    ks.add_ovstage(builder, stage)
    model = builder.finalize()
    binding = ks.attach_ovstage(stage, model=model)
    solver, state, control = SolverMuJoCo(model), model.state(), model.control()

    pivot, bob = stage.query(paths=["/Pivot"]), stage.query(paths=["/Bob"])
    for frame in range(150):
        # The application writes a target in degrees, and seals it.
        ordinal = stage.write_floor + 1
        stage.write(pivot, "drive:angular:physics:targetPosition", [min(3.0 * frame, 90.0)], ordinal=ordinal)
        stage.advance_write_floor(ordinal).wait()

        # The simulation takes only that target, steps, and publishes the result.
        binding.update_from_ovstage(state, control, attributes=("jointPositionTarget",))
        solver.step(state, state, control, substeps=10)
        binding.update_to_ovstage(state, ordinal=ordinal + 1)
        stage.advance_write_floor(ordinal + 1).wait()

    position = stage.read(bob, "world:position")[0]
    print(f"the bob is at {position.round(2)} cm")
    np.testing.assert_allclose(position, (0, 50, 0), atol=0.01)


if __name__ == "__main__":
    main()
