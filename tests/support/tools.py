"""Tools that only some tests need."""

import importlib.util
import os
import shutil

import pytest


def missing(what, hint):
    """Users get a skip with the way to install it. CI must never pass without it."""
    message = f"{what} is not installed: {hint}"
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message, allow_module_level=True)


def need_program(program, debian_package):
    if not shutil.which(program):
        missing(program, f"apt-get install {debian_package}")


def need_module(module):
    if not importlib.util.find_spec(module):
        missing(module, "pip install -r tests/requirements.txt")
