"""A wheel does the main job outside the checkout, with nothing but its declared dependencies."""

import re
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

from tests.support.tools import need_module

REPOSITORY = Path(__file__).parents[2]


def installed_closure(requirements):
    """The installed distributions that these requirements lead to, extras aside."""
    from packaging.requirements import Requirement

    found, pending = {}, list(requirements)
    while pending:
        requirement = Requirement(pending.pop())
        if requirement.name not in found and (
            not requirement.marker or requirement.marker.evaluate({"extra": ""})
        ):
            found[requirement.name] = metadata.distribution(requirement.name)
            pending += found[requirement.name].requires or []
    return found.values()


def test_wheel_builds_and_verifies_without_tensorflow(tmp_path):
    need_module("hatchling")

    def call(*command):
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")

    # The dependencies are linked in from this environment, so that the test needs no network.
    venv.create(tmp_path / "env", symlinks=True)
    python, qexport = tmp_path / "env/bin/python", tmp_path / "env/bin/qexport"
    installed = call(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel
    )
    assert installed.returncode == 0, installed.stderr
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path / "env"}))
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    for distribution in installed_closure(declared):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(distribution.locate_file(top))

    model, digits = REPOSITORY / "examples/models/ternary_mlp.h5", REPOSITORY / "examples/digits.npz"
    assert call(qexport, "build", model, "-o", "out").returncode == 0
    verified = call(qexport, "verify", "out", "--data", digits)
    assert verified.returncode == 0, verified.stdout + verified.stderr
    assert re.search(r"ok +c .*\nok +hls ", verified.stdout)
    assert call(qexport, "inspect", "out", "--html", "report.html").returncode == 0

    without_keras = call(qexport, "verify", "out", "--model", model)
    assert without_keras.returncode == 2
    assert "pip install 'qexport[keras]'" in without_keras.stderr
