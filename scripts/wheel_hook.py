"""Puts a stub package in the wheel, because a lone module cannot carry `py.typed`."""

import shutil
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StubHook(BuildHookInterface):
    def initialize(self, version, build_data):
        # The module is its own stub. It is copied, or Hatch would move it rather than add it.
        self._scratch = tempfile.TemporaryDirectory()
        copy = shutil.copy(Path(self.root, "f2llm_tevatron.py"), self._scratch.name)
        build_data["force_include"][copy] = "f2llm_tevatron-stubs/__init__.pyi"
