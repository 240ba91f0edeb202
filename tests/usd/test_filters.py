"""Which colliders meet, against OpenUSD's table of collision groups and the rules of its specification."""

import itertools

import mujoco
import numpy as np
import pytest
from pxr import Usd, UsdPhysics
from usd_scenes import BODY, ball, compiled, joint, load, prim, text

STATIC = "PhysicsCollisionAPI"
PAIRS = " PhysicsFilteredPairsAPI"
ROOT = " PhysicsArticulationRootAPI"


def touching(*prims, **options):
    """The pairs of colliders in contact, by path. All the balls of these tests overlap."""
    oracle = compiled(load(*prims, **options))
    data = mujoco.MjData(oracle)
    mujoco.mj_forward(oracle, data)
    return {frozenset(oracle.geom(geom).name for geom in pair) for pair in data.contact.geom}


def pairs(words):
    return {frozenset("/" + name for name in word.split("-")) for word in words.split()}


def rel(name, paths):
    return f"rel {name} = [{', '.join(f'<{path}>' for path in paths)}]"


def some(rng, items, share):
    return [item for item in items if rng.random() < share]


def random_groups(rng, members):
    """Groups that overlap, merge and invert."""
    paths = [f"/G{number}" for number in range(rng.integers(1, 6))]
    merges = rng.integers(0, 4, len(paths))
    return [
        prim(
            "PhysicsCollisionGroup",
            path[1:],
            "",
            rel("collection:colliders:includes", some(rng, members, 0.25)),
            rel("collection:colliders:excludes", some(rng, members, 0.1)),
            rel("physics:filteredGroups", some(rng, paths, 0.35)),
            f"bool physics:invertFilteredGroups = {int(rng.random() < 0.3)}",
            f'string physics:mergeGroup = "m{merge}"',
        )
        for path, merge in zip(paths, merges)
    ]


@pytest.mark.parametrize("seed", range(40))
def test_groups_follow_openusds_table(seed):
    rng = np.random.default_rng(seed)
    owners = ["/static", "/a", "/b", "/c"]
    enabled = {f"{owner}/{name}": rng.random() < 0.9 for owner in owners for name in "xy"}
    prims = [
        prim(
            "Xform",
            owner[1:],
            "PhysicsRigidBodyAPI" * (owner != "/static"),
            *(ball(n, f"bool physics:collisionEnabled = {int(enabled[f'{owner}/{n}'])}", schemas=STATIC) for n in "xy"),
        )
        for owner in owners
    ]
    prims += random_groups(rng, [*owners, *enabled])
    stage = Usd.Stage.CreateInMemory()
    stage.GetRootLayer().ImportFromString(text(*prims))
    table = UsdPhysics.CollisionGroup.ComputeCollisionGroupTable(stage)
    groups = [UsdPhysics.CollisionGroup.Get(stage, path) for path in table.GetGroups()]
    queries = [group.GetCollidersCollectionAPI().ComputeMembershipQuery() for group in groups]
    # The table knows only groups, so one more, with no rules, stands in for the colliders that are in none.
    UsdPhysics.CollisionGroup.Define(stage, "/Rest")
    table = UsdPhysics.CollisionGroup.ComputeCollisionGroupTable(stage)
    # It is right only for the first prim of each merged group, unless the prims are adjacent.
    names = [group.GetMergeGroupNameAttr().Get() for group in groups]
    member_of = {
        path: [names.index(name) for name, query in zip(names, queries) if query.IsPathIncluded(path)] or [len(groups)]
        for path in enabled
    }
    assert touching(*prims) == {
        frozenset((a, b))
        for a, b in itertools.combinations(filter(enabled.get, enabled), 2)
        if a[:-2] != b[:-2] and all(table.IsCollisionEnabled(i, j) for i in member_of[a] for j in member_of[b])
    }


@pytest.mark.parametrize("seed", range(20))
def test_joints_and_pairs_filter_just_what_they_name(seed):
    rng = np.random.default_rng(seed)
    names = list("abcde")
    parents = {name: rng.choice([None, "post", *names[:index]]) for index, name in enumerate(names)}
    edges = [(parent, child) for child, parent in parents.items()]
    loop = tuple(rng.choice(names, 2, replace=False))
    edges += [loop] * (frozenset(loop) not in map(frozenset, edges))
    passes = {edge: rng.random() < 0.7 for edge in edges}
    listed = {name: some(rng, [*names, "post"], 0.1) for name in names}
    prims = [ball(n, rel("physics:filteredPairs", [f"/{m}" for m in listed[n]]), schemas=BODY + PAIRS) for n in names]
    prims += [prim("Xform", "post", "", ball("x", schemas=STATIC))]
    prims += [
        joint("Revolute", f"j{index}", *edge[:: rng.choice([1, -1])], f"bool physics:collisionEnabled = {int(not off)}")
        for index, (edge, off) in enumerate(passes.items())
    ]
    apart = [*filter(passes.get, edges), *((name, other) for name in names for other in listed[name])]
    meeting = set(map(frozenset, itertools.combinations([*names, "post"], 2))) - set(map(frozenset, apart))
    assert touching(*prims) == pairs(" ".join(map("-".join, meeting)).replace("post", "post/x"))


@pytest.mark.parametrize(("schemas", "meeting"), [("", "a-c a-d b-d"), ("MjcJointAPI", "")])
def test_a_joint_does_not_filter_the_bodies_welded_to_its_own(schemas, meeting):
    hinge = joint("Revolute", "j", "b", "c", schemas=schemas)
    welds = joint("Fixed", "f", "a", "b"), joint("Fixed", "g", "c", "d")
    assert touching(*map(ball, "abcd"), hinge, *welds) == pairs(meeting)


def robot(root, lines, schemas=""):
    """Links a and b on hinges from a base, with the articulation root, and `lines`, on the prim `root`."""

    def own(name, base):
        return {"schemas": base + (ROOT + PAIRS + schemas) * (name == root)}, *[lines] * (name == root)

    (base_options, *on_base), (fixed_options, *on_fixed) = own("base", BODY), own("fixed", "")
    parts = [ball("base", *on_base, **base_options), ball("a"), ball("b")]
    parts += [joint("Revolute", f"to_{name}", "r/base", f"r/{name}") for name in "ab"]
    parts += [joint("Fixed", "fixed", None, "r/base", *on_fixed, **fixed_options)] * (root == "fixed")
    options, *on_top = own("r", "")
    return prim("Xform", "r", options["schemas"], *on_top, *parts)


@pytest.mark.parametrize("floating", [None, True])
@pytest.mark.parametrize("as_target", [False, True])
@pytest.mark.parametrize("root", ["r", "base", "fixed"])
def test_an_articulation_root_stands_for_its_articulation(root, as_target, floating):
    path = "/r" if root == "r" else f"/r/{root}"
    toy = ball("toy", rel("physics:filteredPairs", [path] * as_target), schemas=BODY + PAIRS)
    lines = rel("physics:filteredPairs", ["/toy"] * (not as_target))
    assert touching(robot(root, lines), toy, floating=floating) == pairs("r/a-r/b")


def test_a_root_body_is_only_a_link_to_the_other_links():
    assert touching(robot("base", rel("physics:filteredPairs", ["/r/a"]))) == pairs("r/a-r/b")


def test_mujocos_exclusion_of_a_root_body_leaves_its_children():
    base = robot("base", rel("physics:filteredPairs", ["/toy"]), " MjcCollisionAPI")
    assert touching(base, ball("toy")) == pairs("r/a-r/b r/a-toy r/b-toy")


def test_a_joint_to_the_prim_around_its_body_filters_nothing():
    world = prim("Xform", "w", "", ball("floor", schemas=STATIC), ball("a"), joint("Revolute", "j", "w", "w/a"))
    assert touching(world) == pairs("w/a-w/floor")
