"""The frames of cameras that follow a body, or turn toward one, as `mj_camlight` has them."""

from collections.abc import Mapping

import numpy as np

from kinestage.mjmodel.compile.compiled import CompiledCohort
from kinestage.mjmodel.compile.compiled_model import CompiledModel
from kinestage.mjmodel.enums import CameraMode
from kinestage.spatial import Arr, transform_point

_MINVAL = 1e-15


class Tracker:
    """Follows the bodies with one camera of each world.

    It keeps the camera's frame at `qpos0`, which MuJoCo derives, for the worlds that have not been edited since.
    """

    def __init__(self, compiled: CompiledModel) -> None:
        self._compiled, self._stale = compiled, np.ones(compiled.model.world_count, bool)
        self._at_start = np.zeros((compiled.model.world_count, 3, 4))

    def note_edits(self, keys: frozenset[str], worlds: Arr) -> None:
        """Have some worlds derived again when they are next needed."""
        self._stale[worlds] = True

    def move(self, camera: Mapping[str, Arr], worlds: Arr, body_q: Arr) -> None:
        """Where a camera "tracks", replace its "frames" on its "carriers" by those that it has in the world."""
        frames, carriers = camera["frames"], camera["carriers"]
        position = np.zeros(len(self._stale), int)
        position[worlds] = np.arange(len(worlds))
        for index, places in self._compiled.choose(worlds[camera["tracks"]]).items():
            cohort = self._compiled.cohorts[index]
            at, rows = position[cohort.ids[places]], cohort.translation.cohort.rows["mujoco:camera"].index[places]
            cameras = cohort.translation.layout.ids["cam"][(rows == camera["row"][at, None]).argmax(1)]
            for number in np.unique(cameras).tolist():
                among, chosen = places[cameras == number], at[cameras == number]
                eyes = transform_point(body_q[carriers[chosen]], frames[chosen, :, 3])
                frames[chosen], carriers[chosen] = self._frames(cohort, among, number, eyes, body_q), -1

    def _frames(self, cohort: CompiledCohort, places: Arr, camera: int, eyes: Arr, body_q: Arr) -> Arr:
        m = cohort.mj_model
        mode = m.cam_mode[camera]
        by_mass = mode in (CameraMode.TRACKCOM, CameraMode.TARGETBODYCOM)
        if mode >= CameraMode.TARGETBODY:
            return _aimed(eyes, _centre(cohort, places, m.cam_targetbodyid[camera], by_mass, body_q))
        worlds = cohort.ids[places]
        if len(stale := places[self._stale[worlds]]):
            models = cohort.models(stale)
            offset = models.field("cam_poscom0" if by_mass else "cam_pos0")[:, camera, :, None]
            axes = models.field("cam_mat0")[:, camera].reshape(-1, 3, 3)
            self._at_start[cohort.ids[stale], :, :3], self._at_start[cohort.ids[stale], :, 3:] = axes, offset
            self._stale[worlds] = False
        frames = self._at_start[worlds]
        frames[..., 3] += _centre(cohort, places, m.cam_bodyid[camera], by_mass, body_q)
        return np.asarray(frames)


def _centre(cohort: CompiledCohort, places: Arr, body: int, by_mass: bool, body_q: Arr) -> Arr:
    """Return the origin of one of MuJoCo's bodies, or the centre of mass of its subtree, (places, 3)."""
    parents = cohort.mj_model.body_parentid
    later = np.append(parents[body + 1 :] >= body, False)  # a subtree's bodies follow one another
    bodies = np.arange(body, body + 1 + (later.argmin() if by_mass else 0))
    rows = cohort.translation.cohort.rows["body"].index[places]
    local = np.minimum(cohort.translation.layout.rows["body"][bodies], rows.shape[1])
    poses = body_q[np.pad(rows, ((0, 0), (0, 1)), constant_values=-1)[:, local]].astype(float)
    if not by_mass:
        return np.asarray(poses[:, 0, :3])
    masses, centres = (cohort.field(name, places)[:, bodies] for name in ("body_mass", "body_ipos"))
    centres, total = transform_point(poses, centres), masses.sum(1, keepdims=True)
    moment = (centres * masses[..., None]).sum(1)
    return np.asarray(np.where(total < _MINVAL, centres[:, 0], moment / np.maximum(total, _MINVAL)))


def _aimed(position: Arr, target: Arr) -> Arr:
    back = _direction(position - target)
    right = _direction(np.cross((0.0, 0.0, 1.0), back))
    return np.stack([right, _direction(np.cross(back, right)), back, position], -1)


def _direction(vectors: Arr) -> Arr:
    """As in MuJoCo, that of a vanishing vector is X."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.where(lengths < _MINVAL, (1.0, 0.0, 0.0), vectors / np.maximum(lengths, _MINVAL))
