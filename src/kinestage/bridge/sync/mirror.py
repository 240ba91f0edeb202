"""Newton's model, states and controls, as the binding sees ours."""

from typing import Any

import numpy as np

from kinestage.bridge.handover.classes import is_newtons
from kinestage.bridge.handover.sheets import LINK
from kinestage.bridge.handover.skeleton import layout, skeleton
from kinestage.bridge.provenance import PROVENANCE, in_newton
from kinestage.bridge.sync.excerpt import excerpt
from kinestage.bridge.sync.gaps import Gaps
from kinestage.bridge.sync.linkage import LinkageState
from kinestage.bridge.sync.matching import Match
from kinestage.model.enums import Axis, JointType
from kinestage.model.inverse import solve_joints
from kinestage.model.poses import forward
from kinestage.spatial import IDENTITY, Arr, quat_rotate, transform_inverse, transform_multiply

_COLUMNS = (
    *("body_label", "body_world", "body_com", "body_flags", "shape_label", "shape_world", "shape_body"),
    *("joint_label", "joint_world", "joint_type", "joint_parent", "joint_child", "joint_articulation"),
    *("joint_X_p", "joint_X_c", "joint_axis", "joint_q"),
)


class HostArrays:
    """The Warp arrays of a model, state or control as NumPy's: views on the CPU, and elsewhere copies to `flush`."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self._fetched: dict[str, tuple[Any, Arr]] = {}

    def get_field(self, key: str) -> Arr:
        """Return an array by key."""
        if key not in self._fetched:
            namespace, _, name = key.rpartition(":")
            array = getattr(getattr(self._owner, namespace, None) if namespace else self._owner, name, ...)
            if array is ...:
                raise KeyError(f"the {type(self._owner).__name__} has no field {key!r}")
            if array is None or isinstance(array, list):  # Newton leaves out an array of no rows
                return np.array(array or [], object if array else np.float32)
            self._fetched[key] = array, array.numpy()
        return self._fetched[key][1]

    def check_model(self, model: object, name: str) -> None:
        """Whoever made this has done so."""

    def flush(self) -> None:
        """Send the copies back to their device."""
        for array, host in self._fetched.values():
            if array.ptr != host.ctypes.data:
                array.assign(host)


class Mirror:
    """The structure of one of Newton's models, as it was when the binding was made.

    Attributes:
        model: A model of ours with the same rows. Each chain that stands for a stacked joint is one joint again.
    """

    def __init__(self, source: Any) -> None:
        self.source, arrays = source, HostArrays(source)
        columns = {key: arrays.get_field(key) for key in _COLUMNS}
        own = vars(getattr(source, "kinestage", arrays))
        columns |= {key: arrays.get_field(f"kinestage:{in_newton(key)}") for key in PROVENANCE if in_newton(key) in own}
        dims = arrays.get_field("joint_dof_dim").astype(int).reshape(-1, 2)
        columns |= layout(columns["joint_type"], dims)
        self._is_link = arrays.get_field(f"kinestage:{LINK}") if LINK in own else np.zeros(source.body_count, bool)
        shape = Axis(int(source.up_axis)), source.world_count, np.float32
        self.model = self._chained = skeleton(columns, *shape)
        if self._is_link.any():
            self.model = skeleton(_stacked(columns, self._is_link), *shape)

    def follow(self, match: Match) -> None:
        """Prepare for the rows that a binding serves."""
        read = self.model.tables.read
        self._rows, self._bound = excerpt(self.model, np.unique(read("joint_dof_joint", match.dofs)))
        self._gaps = Gaps(self._bound, np.float32) if len(match.dofs) else None
        to_link = self._is_link[read("joint_child").astype(int)]
        carriers = np.flatnonzero(to_link & np.isin(_chain_ends(to_link), match.joints))
        self._links = excerpt(self._chained, carriers) if len(carriers) else None

    def arrays(self, record: Any, class_name: str) -> HostArrays:
        """Return the arrays of a `State` or a `Control`, once it is known to fit the model."""
        name = class_name.lower()
        if not is_newtons(record, class_name):
            raise TypeError(f"{name} must be a newton.{class_name} from model.{name}(), got {type(record).__name__}")
        count = self.model.tables.count
        sizes = {"joint_target_q": count("joint_coord"), "joint_target_qd": count("joint_dof")}
        if class_name == "State":
            sizes = {"body_q": count("body"), "joint_q": count("joint_coord"), "joint_qd": count("joint_dof")}
        if any((0 if (array := getattr(record, key)) is None else len(array)) != size for key, size in sizes.items()):
            raise ValueError(f"the {name} belongs to another model; make one with model.{name}()")
        return HostArrays(record)

    def joint_state(self, state: HostArrays) -> tuple[Arr, Arr]:
        """Return `joint_q` and `joint_qd` as the bodies show them, for XPBD and VBD move only the bodies."""
        q, qd = state.get_field("joint_q"), state.get_field("joint_qd")
        assert self._gaps
        motion = _motion(state, self._rows)
        stale = np.add(*self._gaps.of(*motion)) > 0
        if stale.any():
            solve_joints(self._bound, *motion, stale)
            q, qd = q.copy(), qd.copy()
            q[self._rows["joint_coord"]], qd[self._rows["joint_dof"]] = motion[2:]
        return q, qd

    def place_links(self, state: HostArrays) -> None:
        """Put the links of the bound chains where the joints have them. No prim says where they are."""
        if self._links:
            rows, model = self._links
            body_q, body_qd, q, qd = _motion(state, rows)
            links = self._is_link[rows["body"]]
            for key, values in zip(("body_q", "body_qd"), forward(model, q, qd, ~links, (body_q, body_qd))):
                state.get_field(key)[rows["body"][links]] = values[links]


def _motion(state: HostArrays, rows: dict[str, Arr]) -> LinkageState:
    tables = {"body_q": "body", "body_qd": "body", "joint_q": "joint_coord", "joint_qd": "joint_dof"}
    return LinkageState(*(state.get_field(key)[rows[table]].astype(float) for key, table in tables.items()))


def _chain_ends(to_link: Arr) -> Arr:
    """Return for each joint the last one of its chain, given which joints carry links."""
    ends = np.flatnonzero(~to_link)
    return ends[np.searchsorted(ends, np.arange(len(to_link)))]


def _stacked(columns: dict[str, Arr], is_link: Arr) -> dict[str, Arr]:
    """Undo `unstack`. The last joint of a chain takes all its DOFs, and the others stay as fixed ones."""
    columns = {key: np.array(values) for key, values in columns.items()}
    to_link, from_link = (np.append(is_link, False)[columns[key]] for key in ("joint_child", "joint_parent"))
    firsts, lasts = np.flatnonzero(to_link & ~from_link), np.flatnonzero(from_link & ~to_link)
    in_parent, in_child = columns["joint_X_p"], columns["joint_X_c"]
    in_stack = np.select([to_link[:, None], from_link[:, None]], [in_child, in_parent], IDENTITY)
    columns["joint_anchor"], turns = np.hsplit(in_stack[columns["joint_dof_joint"]], [3])
    columns["joint_axis"] = quat_rotate(turns, columns["joint_axis"])
    in_parent[lasts] = transform_multiply(in_parent[firsts], transform_inverse(in_stack[firsts]))
    in_child[lasts] = transform_multiply(in_child[lasts], transform_inverse(in_stack[lasts]))
    for key in ("joint_parent", "joint_q_start", "joint_qd_start"):
        columns[key][lasts] = columns[key][firsts]
    holder, carriers = _chain_ends(to_link), np.flatnonzero(to_link)
    for key in ("joint_q_start", "joint_qd_start"):
        columns[key][carriers] = columns[key][holder[carriers]]
    columns["joint_dof_joint"] = holder[columns["joint_dof_joint"]]
    np.add.at(columns["joint_dof_dim"], holder[carriers], columns["joint_dof_dim"][carriers])
    columns["joint_dof_dim"][carriers] = 0
    columns["joint_type"][carriers], columns["joint_type"][lasts] = JointType.FIXED, JointType.D6
    # As rows of a scene of their own, the links are never taken for bodies that the stage should have.
    stages = columns.get("usd:body_stage", np.full(len(is_link), "", object))
    return columns | {"usd:body_stage": np.where(is_link, LINK, stages)}
