import pytest
from typer.testing import CliRunner

from kinestage.cli import app

ARM = """
<mujoco>
  <option timestep="0.002"/>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <body name="upper" pos="0 0 1">
      <joint name="shoulder" axis="0 1 0" damping="0.1" range="-80 80"/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03" mass="1" rgba="1 0 0 1"/>
      <site name="a" pos="0.1 0 0.05"/>
      <body name="lower" pos="0.3 0 0">
        <joint name="elbow" axis="0 1 0" damping="0.1"/>
        <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03" mass="0.5" rgba="1 0 0 1"/>
        <site name="b" pos="0.1 0 0.05"/>
      </body>
    </body>
    <body name="ball" pos="0 0.4 0.1"><freejoint/><geom name="ball" size="0.1" mass="2" rgba="0 0 1 1"/></body>
  </worldbody>
  <tendon><spatial name="cord" width="0.01" rgba="0 1 0 1"><site site="a"/><site site="b"/></spatial></tendon>
  <actuator>
    <motor name="lift" joint="shoulder" ctrlrange="-3 1"/>
    <motor name="pull" tendon="cord"/>
  </actuator>
  <sensor><jointpos joint="elbow"/></sensor>
</mujoco>
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with arm.xml in it."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "arm.xml").write_text(ARM)
    return tmp_path


@pytest.fixture
def command(folder):
    """Run the command line in this process, and check its exit status."""

    def run(line, *more, status=0):
        result = CliRunner().invoke(app, [*line.split(), *map(str, more)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def refused(command, folder):
    """Run a command that must fail with one message and change no file. Returns the message."""

    def run(line, *more):
        before = {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}
        message = command(line, *more, status=1).stderr
        assert {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")} == before
        assert sum(each.startswith("error: ") for each in message.splitlines()) == 1
        assert "error: unexpected" not in message
        return message

    return run
