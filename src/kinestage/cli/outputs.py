"""The files that commands write. Each appears whole or not at all."""

import errno
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kinestage
from kinestage.cli.memory import size_text
from kinestage.model.model import Model
from kinestage.model.state import State
from kinestage.scenes import encoding
from kinestage.scenes.film import Film
from kinestage.scenes.loading import Scene, check_for_openusd
from kinestage.solvers import SolverMuJoCo
from kinestage.solvers.rays.images import check_size
from kinestage.spatial import Arr
from kinestage.stage import output, recording

RUN_SUFFIXES = (*recording.SUFFIXES, ".npz", *encoding.SUFFIXES)

AddFrame = Callable[[State, float, Arr], None]
"""Records a state at a time [s], given a mask of the worlds that have diverged by then."""

_ARRAYS = ("body_q", "joint_q", "joint_qd", "mujoco:sensordata")
_INDEX = ("body_label", "joint_label", "joint_q_start", "joint_qd_start")
_WRITE_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EIO)
_USD_BYTES_PER_POSE = 400  # in OpenUSD's layer, while it is saved
_BYTES_PER_PIXEL = 500  # while a frame is rendered


class Shot(NamedTuple):
    """The camera, by name or number, and the size [pixels] of a picture or a video."""

    camera: str | None
    width: int
    height: int

    @classmethod
    def parse(cls, out: Path | None, camera: str | None, size: str | None) -> "Shot | None":
        """Return what `--camera` and `--size` ask for; None if `--out` is no picture."""
        if out is None or out.suffix.lower() not in encoding.SUFFIXES:
            if camera is not None or size is not None:
                raise ValueError(f"--camera and --size need an --out that ends in {', '.join(encoding.SUFFIXES)}")
            return None
        if not (sides := re.fullmatch(r"(\d+)[xX](\d+)", "640x480" if size is None else size)):
            raise ValueError(f"--size must be a width and a height in pixels, such as 1280x720; got {size!r}")
        width, height = map(int, sides.groups())
        check_size(width, height, 1)
        encoding.check_encoding(out, width, height)
        return cls(camera, width, height)


def check_output(path: Path, suffixes: Sequence[str], sources: Iterable[Path]) -> None:
    """Raise unless `path` can be written, has one of the suffixes, and is none of the sources."""
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    if path.suffix.lower() in recording.SUFFIXES:
        check_for_openusd(path)
    # Permission bits do not tell the whole story, on a read-only or full disk for one, so make a file there.
    with naming_failures(path):
        tempfile.TemporaryFile(dir=output.check_output(path, sources).parent).close()
    if path.exists() and not path.is_file():
        raise ValueError(f"cannot write {path}: it exists, and is not an ordinary file")


@contextmanager
def naming_failures(path: Path | None) -> Iterator[None]:
    """Make a failure of the disk name the output, not a temporary file."""
    try:
        yield
    except OSError as error:
        if path is None or error.errno not in _WRITE_FAILURES:
            raise
        cause = "permission denied" if error.errno == errno.EACCES else error.strerror
        raise OSError(f"cannot write {path}: {cause}") from None


def recorded_bytes(path: Path | None, single: Model, worlds: int, frames: int, shot: Shot | None) -> int:
    """Return the memory that recording to `path` takes."""
    if path is None:
        return 0
    if shot is not None:  # a GIF's frames wait for its palette
        return shot.width * shot.height * (_BYTES_PER_PIXEL + 4 * frames * (path.suffix.lower() == ".gif"))
    if path.suffix.lower() == ".npz":
        return frames * (8 + worlds * sum(each.nbytes for each in map(single.state().get_field, _ARRAYS)))
    return frames * (single.tables.count("body") + 1) * _USD_BYTES_PER_POSE


@contextmanager
def record(path: Path, scene: Scene, model: Model, fps: float, frames: int) -> Iterator[AddFrame]:
    """Give the function that takes frames, and write the file if the block ends without an error."""
    if path.suffix.lower() == ".npz":
        with _record_arrays(path, scene.model(dtype=model.dtype), model.world_count, frames) as add_frame:
            yield add_frame
    elif scene.stage is None:
        with recording.ModelRecorder(model, path, fps=fps, world=0, sources=scene.files()) as of_model:
            yield lambda state, time, diverged: None if diverged[0] else of_model.add_frame(state, time=time)
    else:
        stage, binding = scene.stage, kinestage.attach_ovstage(scene.stage, model=model, world=0)

        def publish(state: State, time: float, diverged: Arr) -> None:
            if diverged[0]:
                return
            ordinal = stage.write_floor + 1
            binding.update_to_ovstage(state, ordinal=ordinal)
            stage.advance_write_floor(ordinal).wait()
            of_stage.add_frame(time=time)

        with recording.Recorder(stage, path, fps=fps) as of_stage:
            yield publish


@contextmanager
def film(path: Path, solver: SolverMuJoCo, fps: float, camera: int | None, shot: Shot) -> Iterator[AddFrame]:
    """As `record`, for a picture or a video."""
    with Film(solver, path, fps=fps, camera=camera, width=shot.width, height=shot.height) as pictures:

        def add_frame(state: State, time: float, diverged: Arr) -> None:
            if not diverged[0]:
                pictures.add_frame(state)

        yield add_frame


@contextmanager
def _record_arrays(path: Path, single: Model, worlds: int, frames: int) -> Iterator[AddFrame]:
    state = single.state()
    like = {key: state.get_field(key) for key in _ARRAYS}
    arrays = {key: np.empty((frames, worlds, *each.shape), each.dtype) for key, each in like.items()}
    times, lost = list[float](), np.zeros(worlds, bool)
    size, free = sum(each.nbytes for each in arrays.values()), shutil.disk_usage(path.resolve().parent).free
    if size > free:
        raise OSError(errno.ENOSPC, f"it takes {size_text(size)}, and the disk has {size_text(free)} free")

    def add_frame(state: State, time: float, diverged: Arr) -> None:
        for key, array in arrays.items():
            if array.size:
                array[len(times)] = state.get_field(key).numpy().reshape(array.shape[1:])
                array[len(times), diverged] = np.nan
        times.append(time)
        lost[:] = diverged

    yield add_frame
    saved: dict[str, Any] = {key.removeprefix("mujoco:"): array for key, array in arrays.items()}
    saved |= {key: _plain(single, key) for key in _INDEX}
    with output.replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, time=times, diverged=lost, **saved)


def _plain(model: Model, key: str) -> Arr:
    return np.array(model.get_field(key), str if key.endswith("label") else int)
