"""Builds the package with maturin, which makes one library, then adds the `kernels` command and the plug-in.

Both go among the wheel's scripts. The command then starts without Python, and finds the plug-in beside itself.
It also comes as `gguf-kernels`, because the package `kernels`, which transformers installs, has a command of that name.
"""

import argparse
import json
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)
from wheel.wheelfile import WheelFile

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

Settings = Mapping[str, Any] | None

# maturin cannot tell that this module calls it.
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    programs = build_programs(config_settings)
    name: str = maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    add_scripts(Path(wheel_directory, name), programs)
    return name


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    programs = build_programs(config_settings)
    name: str = maturin.build_editable(wheel_directory, config_settings, metadata_directory)
    add_scripts(Path(wheel_directory, name), programs)
    return name


def build_programs(settings: Settings) -> dict[str, Path]:
    """The command and the plug-in by their names in the wheel, for the target that maturin was given."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--target")
    target = parser.parse_known_args(maturin.get_maturin_pep517_args(settings))[0].target
    command = ["cargo", "build", "--locked", "--release", "-p", "kernel-cli", "-p", "kernel-ggml"]
    command += ["--message-format=json-render-diagnostics", *(["--target", target] if target else [])]
    try:
        messages = subprocess.check_output(command).splitlines()
    except FileNotFoundError:
        raise SystemExit(
            "building gguf-kernels from source needs Rust 1.94 or later, and cargo is not on the PATH"
        ) from None
    built = {
        message["target"]["name"]: Path(message["executable"] or message["filenames"][0])
        for message in map(json.loads, messages)
        if message["reason"] == "compiler-artifact"
    }
    program, plugin = built["kernels"], built["kernel_ggml"]
    return {program.name: program, f"gguf-{program.name}": program, plugin.name: plugin}


def add_scripts(path: Path, scripts: dict[str, Path]) -> None:
    with WheelFile(path) as wheel:
        entries = [(entry, wheel.read(entry)) for entry in wheel.infolist() if entry.filename != wheel.record_path]
        folder = wheel.dist_info_path.removesuffix(".dist-info") + ".data/scripts"
    with WheelFile(path, "w") as wheel:
        for name, script in scripts.items():
            wheel.write(script, f"{folder}/{name}")
        for entry, contents in entries:
            wheel.writestr(entry, contents)
