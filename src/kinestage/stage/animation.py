"""Write poses into a USD layer as time samples, and the layer into a file."""

import errno
import functools
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pxr import Ar, Gf, Sdf, Tf, UsdUtils, Vt

from kinestage.spatial import IDENTITY, Arr, transform_inverse, transform_multiply

TYPES = Sdf.ValueTypeNames
_HELD_POSES = 100_000
RESET = "!resetXformStack!"
Op = tuple[str, Any, Any]
"""A transform op's name, type and value."""


class Tracks(NamedTuple):
    """The n prims that move, each after its anchor. Their translate and orient ops exist, and have no samples yet.

    Attributes:
        paths: The prims.
        columns: (n,) where each prim's pose is in a frame. A frame that is too short leaves it at rest.
        anchors: (n,) the track that each prim's parent moves with, or -1.
        offsets: (n, 7) the frame that the ops act in, relative to the anchor's pose.
        rest: (n, 7) the pose at rest, relative to the anchor's.
    """

    paths: Sequence[str]
    columns: Arr
    anchors: Arr
    offsets: Arr
    rest: Arr


@contextmanager
def new_layer(draft: Path, name: Path) -> Iterator[Any]:
    """Yield an empty `Sdf.Layer`, then save it to `draft`, which is alone in its folder. `name` is for messages."""
    packaged = draft.suffix.lower() == ".usdz"
    root = draft.with_name("scene.usdc") if packaged else draft
    try:
        layer = Sdf.Layer.New(Sdf.FileFormat.FindByExtension(root.suffix[1:].lower()), str(root))
        try:
            yield layer
            assets = _gather_assets(layer, root.parent) if packaged else []
            if not layer.Save(force=True) or (packaged and not _zip(draft, [root, *assets])):
                raise OSError(errno.EIO, "OpenUSD could not write the file; is the disk full?", str(name))
        finally:
            layer.Clear()  # a saved binary layer maps its file, which Windows then neither renames nor deletes
    except Tf.ErrorException as error:
        raise OSError(errno.EIO, " ".join(error.args[0].commentary.split()), str(name)) from None


def _gather_assets(layer: Any, folder: Path) -> list[Path]:
    """Copy the textures that a flat layer uses into `folder`, and point the layer at the copies.

    OpenUSD's own packager fails on any asset that it cannot find, such as a renderer's built-in material.
    """
    resolver, copies = Ar.GetResolver(), list[Path]()

    @functools.cache
    def localized(path: str) -> str:
        tiles = [path.replace("<UDIM>", str(tile)) for tile in range(1001, 1101)] if "<UDIM>" in path else [path]
        own = Path("assets", str(len(copies)))
        found = [tile for tile in tiles if tile and resolver.Resolve(tile)]
        for tile in found:
            (folder / own).mkdir(parents=True, exist_ok=True)
            copies.append(folder / own / _file_name(tile))
            with resolver.OpenAsset(resolver.Resolve(tile)) as asset:
                copies[-1].write_bytes(asset.Read(asset.GetSize(), 0) if asset.GetSize() else b"")
        return f"./{own.as_posix()}/{_file_name(path)}" if found else path

    UsdUtils.ModifyAssetPaths(layer, localized)
    return copies


def _file_name(asset_path: str) -> str:
    return Path(Ar.SplitPackageRelativePathInner(asset_path)[1] or asset_path).name


def _zip(package: Path, files: Sequence[Path]) -> bool:
    """Write a package of files in or below its own folder, and return whether it came out whole."""
    with Sdf.ZipFileWriter.CreateNew(str(package)) as writer:
        for file in files:
            writer.AddFile(str(file), file.relative_to(package.parent).as_posix())
    return zipfile.is_zipfile(package)  # the writer does not report a full disk


def set_attribute(spec: Any, name: str, kind: Any, value: Any, uniform: bool = False) -> Any:
    """Add an attribute to a prim spec, and return it."""
    attribute = Sdf.AttributeSpec(spec, name, kind, Sdf.VariabilityUniform if uniform else Sdf.VariabilityVarying)
    if value is not None:
        attribute.default = value
    return attribute


def set_ops(spec: Any, ops: Sequence[Op], resets: bool = False) -> None:
    """Replace the transform of a prim spec."""
    for attribute in list(spec.attributes):
        if attribute.name.startswith("xformOp"):
            spec.RemoveProperty(attribute)
    for name, kind, value in ops:
        set_attribute(spec, name, kind, value)
    set_attribute(spec, "xformOpOrder", TYPES.TokenArray, [RESET] * resets + [op[0] for op in ops], uniform=True)


def pose_ops(pose: Sequence[float] = IDENTITY) -> list[Op]:
    """Return the translate and orient ops of a pose, (7,)."""
    turn = Gf.Quatd(pose[6], *pose[3:6])
    return [("xformOp:translate", TYPES.Double3, Gf.Vec3d(*pose[:3])), ("xformOp:orient", TYPES.Quatd, turn)]


def matrix_op(matrix: Arr, suffix: str = "") -> Op:
    """Return the op of a (4, 4) matrix that acts on column vectors."""
    return f"xformOp:transform{suffix}", TYPES.Matrix4d, Gf.Matrix4d(matrix.T.tolist())


def animate(layer: Any, tracks: Tracks, blocks: Iterable[tuple[Arr, Arr]], fps: float) -> None:
    """Add runs of frames, each times [s], (frames,), and world poses, (frames, n, 7), and set the time range."""
    # Animation that the scene had already must keep its speed.
    rate = layer.timeCodesPerSecond if layer.ListAllTimeSamples() else fps
    ops = [[Sdf.Path(path).AppendProperty(name) for name, _, _ in pose_ops()] for path in tracks.paths]
    codes: list[float] = []
    saved = held = 0
    for times, poses in blocks:
        # Saving moves a binary layer's samples out of memory. It also repeats their index, so it gets rarer.
        if held > max(_HELD_POSES, saved // 2) and layer.GetFileFormat().formatId != "usda":
            layer.Save()
            saved, held = saved + held, 0
        held += len(times) * len(ops)
        is_first, codes = not codes, np.round(times * rate, 9).tolist()
        local = _local_poses(tracks, poses)
        with Sdf.ChangeBlock():
            for paths, track in zip(ops, local):
                parts = Vt.Vec3dArray.FromNumpy(track[:, :3]), Vt.QuatdArray.FromNumpy(track[:, 3:])
                for path, values in zip(paths, parts):
                    if is_first:
                        layer.GetAttributeAtPath(path).default = values[0]
                    for index, code in enumerate(codes):
                        layer.SetTimeSample(path, code, values[index])
    layer.timeCodesPerSecond, layer.framesPerSecond = rate, fps
    layer.startTimeCode, layer.endTimeCode = 0.0, codes[-1]


def _local_poses(tracks: Tracks, poses: Arr) -> Arr:
    """Return each track's poses in the frame that its ops act in, (n, frames, 7)."""
    frames, known = len(poses), tracks.columns < poses.shape[1]
    world = np.empty((len(known) + 1, frames, 7))
    world[-1], world[:-1][known] = IDENTITY, poses[:, tracks.columns[known]].swapaxes(0, 1)
    for track in np.flatnonzero(~known):
        world[track] = transform_multiply(world[tracks.anchors[track]], tracks.rest[track])
    frame = transform_multiply(world[tracks.anchors], tracks.offsets[:, None])
    return transform_multiply(transform_inverse(frame), world[:-1])
