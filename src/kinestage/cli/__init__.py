"""The `kinestage` command. Each subcommand imports what it needs when it is called, so that `--help` is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from kinestage import __version__
from kinestage.cli.importing import ImportOptions, with_import_options
from kinestage.cli.terminal import Terminal
from kinestage.scenes import DEMO

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


class BackendName(StrEnum):
    """The choices of `--backend`."""

    auto = "auto"
    native = "native"
    fused = "fused"
    warp = "warp"


class Dtype(StrEnum):
    """The choices of `--dtype`."""

    float64 = "float64"
    float32 = "float32"


SceneFile = Annotated[Path, typer.Argument(metavar="SCENE", help="A USD, MJCF, URDF or xacro file.")]
SceneOrDemo = Annotated[
    Path,
    typer.Argument(
        metavar="[SCENE]", help="A USD, MJCF, URDF or xacro file; else the shipped scene.", show_default=False
    ),
]
Worlds = Annotated[int, typer.Option(min=1, help="How many copies of the scene.")]
BackendOption = Annotated[BackendName, typer.Option(help="What steps the worlds.")]
Threads = Annotated[int | None, typer.Option(min=1, max=1024, help="Threads that step; by default one per core.")]
Keyframe = Annotated[str | None, typer.Option(metavar="NAME", help="Start from this keyframe, by name or number.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kinestage {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Simulate USD, MJCF and URDF scenes with MuJoCo's physics, in one world or thousands."""


@app.command()
@with_import_options
def run(
    scene: SceneOrDemo = DEMO,
    seconds: Annotated[float, typer.Option(help="Simulated time.")] = 5.0,
    fps: Annotated[float, typer.Option(help="Frames per simulated second.")] = 60.0,
    worlds: Worlds = 1,
    controls: Annotated[str, typer.Option(metavar="zero|random|FILE.npy", help="What the inputs get.")] = "zero",
    seed: Annotated[int, typer.Option(min=0, help="Seed of the random controls.")] = 0,
    backend: BackendOption = BackendName.auto,
    device: Annotated[str, typer.Option(metavar="cpu|cuda:N", help="Where the worlds are stepped.")] = "cpu",
    dtype: Annotated[
        Dtype | None, typer.Option(help="Precision of the model and the state; else float64, or float32 on a GPU.")
    ] = None,
    threads: Threads = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="World 0 as .usd, .usda, .usdc, .usdz, .png, .gif or .mp4, or all worlds as .npz."
        ),
    ] = None,
    camera: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The scene's camera that takes the picture; else one that follows."),
    ] = None,
    size: Annotated[
        str | None, typer.Option(metavar="WIDTHxHEIGHT", help="Of a picture or video, in pixels; else 640x480.")
    ] = None,
    keyframe: Keyframe = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Step on this Dask cluster.")] = None,
    *,
    options: ImportOptions,
) -> None:
    """Simulate a scene, and optionally record it."""
    with Terminal() as terminal:
        from kinestage.cli.outputs import Shot
        from kinestage.cli.running import Job, run_job

        shot = Shot.parse(out, camera, size)
        precision = dtype or (Dtype.float64 if device == "cpu" else Dtype.float32)
        where = backend.value, device, precision.value, threads
        job = Job(seconds, fps, worlds, controls, seed, *where, out, scheduler, keyframe, shot)
        run_job(terminal, scene, options(), job)


@app.command()
@with_import_options
def inspect(
    scene: SceneFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    worlds: Annotated[int, typer.Option(min=1, help="Choose the backend for this many copies.")] = 1,
    *,
    options: ImportOptions,
) -> None:
    """Describe a scene. Fails if it cannot be simulated."""
    with Terminal(show_diagnostics=False) as terminal:
        from kinestage.cli.inspection import inspect_scene

        inspect_scene(terminal, scene, options(), worlds, as_json=as_json)


@app.command()
@with_import_options
def export(
    scene: SceneFile,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="An .xml or .mjcf file; or .usd, .usda, .usdc or .usdz.")],
    *,
    options: ImportOptions,
) -> None:
    """Write a scene as MJCF or USD."""
    with Terminal() as terminal:
        from kinestage.bridge.exporter.scene import write_usd
        from kinestage.cli.outputs import check_output, naming_failures
        from kinestage.scenes.loading import MJCF_SUFFIXES, Scene
        from kinestage.solvers.export import write_mjcf
        from kinestage.stage.records import SUFFIXES as USD_SUFFIXES

        suffixes = (*MJCF_SUFFIXES, *USD_SUFFIXES)
        check_output(out, suffixes, [scene])
        opened = Scene.open(scene, **options())
        check_output(out, suffixes, opened.files())
        with naming_failures(out):
            (write_usd if out.suffix.lower() in USD_SUFFIXES else write_mjcf)(opened.model(), out)
        terminal.say(f"wrote: {out}")


@app.command()
@with_import_options
def view(
    scene: SceneOrDemo = DEMO,
    worlds: Worlds = 1,
    host: Annotated[
        str, typer.Option(help="Address to listen on. Whoever reaches it controls the scene.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="Port to listen on; 0 takes any free one.")] = 8080,
    paused: Annotated[bool, typer.Option("--paused", help="Wait for Play.")] = False,
    keyframe: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Start from this keyframe, or 'none'; else 'home', if there is one."),
    ] = None,
    backend: BackendOption = BackendName.auto,
    threads: Threads = None,
    *,
    options: ImportOptions,
) -> None:
    """Show the running scene in a browser."""
    with Terminal() as terminal:
        from kinestage.cli.memory import check_memory
        from kinestage.scenes.loading import Scene
        from kinestage.viewer import Viewer

        opened = Scene.open(scene, **options())
        check_memory(opened.model(), worlds)
        with Viewer(
            opened,
            worlds,
            host=host,
            port=port,
            paused=paused,
            keyframe=keyframe,
            backend=backend.value,
            threads=threads,
        ) as viewer:
            terminal.say(f"Open {viewer.url} in a browser. Ctrl-C stops.")
            viewer.serve()


def main() -> None:
    """Run the command line."""
    app(prog_name="kinestage")
