import itertools

import numpy as np
import pytest
from scenes import copies, cube_mesh, dropped, run

import kinestage as ks
from kinestage.mjmodel.compile import template
from kinestage.solvers import SolverMuJoCo


def touching(builder):
    model = builder.finalize()
    return {tuple(sorted(pair)) for pair in SolverMuJoCo(model).outputs(model.state()).contacts.shape.tolist()}


@pytest.mark.parametrize(
    ("add", "height"),
    [
        (lambda b, body: b.add_shape_sphere(body, radius=0.1), 0.1),
        (lambda b, body: b.add_shape_box(body, hz=0.2), 0.2),
        (lambda b, body: b.add_shape_cylinder(body, half_height=0.2), 0.2),
        (lambda b, body: b.add_shape_ellipsoid(body, rz=0.2), 0.2),
        (lambda b, body: b.add_shape_cone(body, half_height=0.2), 0.2),
        (
            lambda b, body: b.add_shape_mesh(
                body, mesh=cube_mesh(1), scale=(1, -1, 0.4), xform=ks.transform((0, 0, -0.1))
            ),
            0.3,
        ),
    ],
)
def test_shapes_rest_on_the_floor(add, height):
    assert run(dropped(add), 600).body_q[0, 2] == pytest.approx(height, abs=2e-3)


def test_a_height_field_and_a_plane_are_where_they_were_put():
    builder = dropped(lambda b, body: b.add_shape_sphere(body, radius=0.1), 1.5)
    heights = np.full((5, 5), 0.7)
    heights[2, 2] = heights[1, 2] = heights[2, 1] = heights[1, 1] = 0.4
    builder.add_shape_heightfield(heightfield=ks.Heightfield(heights, 5, 5, 2, 2), xform=ks.transform((0.5, 0.5, 0.2)))
    assert run(builder, 800).body_q[0, 2] == pytest.approx(0.7, abs=3e-3)
    builder.add_shape_plane((0, 0, 2, -2))
    assert run(builder, 800).body_q[0, 2] == pytest.approx(1.1, abs=3e-3)


@pytest.mark.parametrize("seed", range(8))
def test_groups_masks_and_filter_pairs_leave_exactly_the_allowed_contacts(seed):
    rng, builder = np.random.default_rng(seed), ks.ModelBuilder()
    bodies = [-1] + [builder.add_body(xform=ks.transform(rng.uniform(-0.1, 0.1, 3))) for _ in range(6)]
    owner, group = np.repeat(bodies, 3), rng.choice([1, 1, 2, 3, 0, -1, -2], 21)
    masks = rng.choice([1, 2, 3, 3], (21, 2))
    for body, number, (contype, conaffinity) in zip(owner, group, masks):
        custom = {"mujoco:contype": contype, "mujoco:conaffinity": conaffinity}
        builder.add_shape_sphere(body, cfg=ks.ShapeConfig(collision_group=number), custom_attributes=custom)
    filtered = {tuple(sorted(rng.choice(21, 2, replace=False).tolist())) for _ in range(25)}
    for pair in filtered:
        builder.add_shape_collision_filter_pair(*pair)

    def meets(a, b):
        if group[a] > 0 and group[b] > 0:
            grouped = group[a] == group[b]
        else:
            grouped = group[a] != group[b] and 0 not in (group[a], group[b])
        return grouped and owner[a] != owner[b] and (masks[a] & masks[b][::-1]).any() and (a, b) not in filtered

    assert touching(builder) == {pair for pair in itertools.combinations(range(21), 2) if meets(*pair)}


def test_more_groups_than_mask_bits():
    builder = ks.ModelBuilder()
    for shape in range(80):
        builder.add_shape_sphere(builder.add_body(), cfg=ks.ShapeConfig(collision_group=1 + shape // 2))
    assert touching(builder) == {(shape, shape + 1) for shape in range(0, 80, 2)}


def test_jointed_bodies_collide_only_where_asked():
    def chain(middle_filters, last_shape_filters=True):
        builder, parent = ks.ModelBuilder(), -1
        for index in range(4):
            link = builder.add_link()
            builder.add_shape_sphere(
                link, radius=0.6, cfg=ks.ShapeConfig(collision_filter_parent=last_shape_filters or index < 3)
            )
            add = builder.add_joint_revolute if index else builder.add_joint_fixed
            add(
                parent, link, parent_xform=ks.transform((1, 0, 0)), collision_filter_parent=middle_filters or index != 2
            )
            parent = link
        return builder

    assert touching(chain(True)) == set()
    assert touching(chain(False)) == {(1, 2)}
    assert touching(chain(True, False)) == {(2, 3)}


def test_contacts_carry_the_weight_in_each_world():
    ball = ks.ModelBuilder()
    ball.add_shape_sphere(ball.add_body(xform=ks.transform((0, 0, 0.1))), radius=0.1)
    scene = copies(ball, 3, spacing=(1, 0, 0))
    floor = scene.add_ground_plane()
    scene.body_mass[:] = [1.0, 2.0, 3.0]
    model = scene.finalize()
    contacts = SolverMuJoCo(model).outputs(run(model, 500), None, ("contacts",))["contacts"]
    assert contacts.shape.tolist() == [[floor, world] for world in range(3)]
    assert contacts.body.tolist() == [[-1, world] for world in range(3)]
    np.testing.assert_allclose(contacts.force, np.outer([1, 2, 3], (0, 0, 9.81)), atol=1e-4)
    np.testing.assert_allclose(contacts.position[:, 0], [-1, 0, 1], atol=1e-9)


def test_no_contact_is_lost_when_mujoco_runs_out_of_memory(monkeypatch):
    builder = ks.ModelBuilder()
    builder.add_ground_plane()
    for index in range(30):
        builder.add_shape_box(builder.add_body(xform=ks.transform((index * 0.9, 0, 0.45))))
    expected = run(builder, 3, backend="native")
    monkeypatch.setattr(template, "_first_arena", lambda *_: 200_000)
    model = builder.finalize()
    cramped, state = SolverMuJoCo(model, backend="native"), model.state()
    cramped.step(state, state, None, None, None, substeps=3)
    assert cramped._runtime.backend.steppers[0].models.batch.model.narena > 200_000
    assert (state.joint_q == expected.joint_q).all()
