"""Frames to a picture or a video file, which appears whole or not at all."""

import errno
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from kinestage.errors import MissingExtraError
from kinestage.spatial import Arr
from kinestage.stage.output import replacing

SUFFIXES = (".png", ".gif", ".mp4")

MAX_GIF_FPS = 50
"""Browsers slow down a GIF whose frames are any shorter."""


def check_encoding(path: Path, width: int, height: int) -> None:
    """Refuse frames of a size [pixels] that a file cannot have, and a file that nothing installed can write."""
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(SUFFIXES)}")
    if path.suffix.lower() == ".mp4" and (width % 2 or height % 2):
        raise ValueError(f"cannot write {path}: an MP4's width and height must be even, got {width} x {height}")
    if find_spec("imageio") is None or find_spec("imageio_ffmpeg") is None:
        raise MissingExtraError.of(f"Writing {path.suffix.lower()}", "video")


@contextmanager
def encoding(path: Path, width: int, height: int, fps: float) -> Iterator[Callable[[Arr], object]]:
    """Give the function that takes frames, (height, width, 3) bytes. A `.png` keeps the last."""
    with replacing(path) as draft:
        if path.suffix.lower() == ".png":
            import imageio.v3 as imageio

            yield lambda frame: imageio.imwrite(draft, frame, extension=".png")
        else:
            with _ffmpeg(draft, width, height, fps) as write:
                yield write


@contextmanager
def _ffmpeg(path: Path, width: int, height: int, fps: float) -> Iterator[Callable[[Arr], object]]:
    """imageio's own writer ignores the exit status, so a full disk would leave half a video."""
    from imageio_ffmpeg import get_ffmpeg_exe

    source = f"-v error -xerror -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {fps:.9g} -i -"
    target = "-f mp4 -c:v libx264 -preset veryfast -crf 20 -pix_fmt yuv420p -movflags +faststart"
    if path.suffix.lower() == ".gif":
        palette = "split[a][b];[a]palettegen[p];[b][p]paletteuse=dither=none"
        target = f"-f gif -vf fps={min(fps, MAX_GIF_FPS):.9g}:eof_action=pass,{palette}"
    command = [get_ffmpeg_exe(), *source.split(), *target.split(), f"file:{path}"]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=log)
        assert process.stdin is not None
        pipe = process.stdin

        def finish() -> None:
            process.communicate()
            if process.returncode:
                log.seek(0)
                said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise OSError(errno.EIO, f"FFmpeg stopped with status {process.returncode}. {said}".strip())

        def write(frame: Arr) -> None:
            try:
                pipe.write(frame.tobytes())
            except BrokenPipeError:
                finish()
                raise

        try:
            yield write
            finish()
        finally:
            process.kill()
            process.wait()
            with suppress(BrokenPipeError):
                pipe.close()
