"""The textures of a scene's file. A `Model` has none, so the viewer reads them for itself."""

from kinestage.errors import diagnose, undiagnosed
from kinestage.model.model import Model
from kinestage.scenes.loading import Scene
from kinestage.viewer.textures import mjcf, urdf, usd
from kinestage.viewer.textures.patches import Problems, as_glb

_READERS = {"MJCF": mjcf.read, "URDF": urdf.read, "USD": usd.read}


def read_skins(scene: Scene, single: Model, radius: float) -> dict[int, bytes]:
    """Return a glTF file, in the shape's frame, for each row of a one-world model that has more than a flat colour.

    `radius` [m] is the scene's, which an endless plane must reach far beyond. What cannot be read gets a diagnostic.
    """
    problems, files = Problems(), dict[int, bytes]()
    with undiagnosed(), problems.noting(scene.path.name):  # the import has said all else that there is to say
        patches = _READERS[scene.format](scene, single, radius, problems)
        files = {id(each): as_glb(each) for each in {id(each): each for each in patches.values()}.values()}
    for problem in dict.fromkeys(problems):
        diagnose("visual-skipped", f"a texture is left out: {problem}")
    return {row: files[id(each)] for row, each in patches.items()} if files else {}
