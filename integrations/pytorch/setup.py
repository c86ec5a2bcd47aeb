"""Builds the backend against the PyTorch of the environment that it is installed into.

It links the Byway that pkg-config finds. With none, or with BUNDLE_BYWAY=1, it builds this
checkout's into the package.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
OLDEST = (2, 11)

DESCRIBE_TORCH = """
import json, sys, torch, torch.utils.cpp_extension as extension
print(json.dumps({
    "version": torch.__version__,
    "includes": extension.include_paths() + [sys.prefix + "/include"],
    "libraries": extension.library_paths(),
    "abi": int(torch.compiled_with_cxx11_abi()),
}))
"""


def describe_torch() -> dict[str, Any]:
    """Asks another process, since pip hides the environment's packages from this one."""
    plain = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    unhidden = {k: v for k, v in plain.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    for environment in (plain, unhidden):
        command = [sys.executable, "-c", DESCRIBE_TORCH]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode == 0:
            break
    else:
        sys.exit(
            f"{result.stderr}\nbyway-torch is built against the PyTorch that will load it, and "
            f"{sys.executable} has none. Install PyTorch first; with an installer other than pip, "
            "also pass --no-build-isolation."
        )
    torch: dict[str, Any] = json.loads(result.stdout.splitlines()[-1])
    torch["release"] = tuple(int(part) for part in torch["version"].split(".")[:2])
    if torch["release"] < OLDEST:
        sys.exit(f"byway-torch needs PyTorch 2.11 or later, and this is {torch['version']}.")
    return torch


def installed_byway() -> list[str] | None:
    """The flags for the Byway that pkg-config knows, if it knows one."""
    command = [os.environ.get("PKG_CONFIG", "pkg-config"), "--cflags", "--libs", "byway"]
    if os.environ.get("BUNDLE_BYWAY") == "1" or not shutil.which(command[0]):
        return None
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        return None
    flags = shlex.split(result.stdout)
    return flags + [f"-Wl,-rpath,{flag[2:]}" for flag in flags if flag.startswith("-L")]


def bundle_byway(work: Path, package: Path) -> list[str]:
    """Puts the library and its probe's helper into the package, and returns the flags for it."""
    configure = ["meson", "setup", "-Dtests=false", "-Ddebug=false", str(work), str(CHECKOUT)]
    # Meson may be a Python package of the environment, which pip hides.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
    try:
        subprocess.run(configure, check=True, env=environment)
        subprocess.run(
            ["meson", "compile", "-C", str(work), "byway:shared_library", "byway-probe"],
            check=True,
            env=environment,
        )
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(
            f"Byway is not installed, and could not be built: {error}\n"
            "It needs the `build_packages` that scripts/setup.sh lists."
        )
    (package / "byway").mkdir(exist_ok=True)
    shutil.copy(work / "libbyway.so.0", package)
    shutil.copy(work / "tools/byway-probe", package / "byway")
    return [f"-I{CHECKOUT / 'include'}", f"-L{work}", "-lbyway", "-Wl,-rpath,$ORIGIN"]


class Build(build_ext):  # type: ignore[misc]
    def build_extension(self, extension: Extension) -> None:
        package = Path(self.get_ext_fullpath(extension.name)).parent
        package.mkdir(parents=True, exist_ok=True)
        (package / "torch-version").write_text(TORCH["version"])
        with tempfile.TemporaryDirectory() as folder:
            flags = installed_byway() or bundle_byway(Path(folder), package)
            # PyTorch's headers take far longer than the sources, so they are read only once.
            whole = Path(self.build_temp) / "whole.cpp"
            whole.parent.mkdir(parents=True, exist_ok=True)
            whole.write_text("".join(f'#include "{HERE / name}"\n' for name in extension.sources))
            extension.sources = [str(whole)]
            extension.extra_compile_args += [flag for flag in flags if flag.startswith("-I")]
            extension.extra_link_args += [flag for flag in flags if not flag.startswith("-I")]
            self.force = True
            super().build_extension(extension)


TORCH = describe_torch()

setup(
    version=re.findall(r"^ *version: '(.*)',$", (CHECKOUT / "meson.build").read_text(), re.M)[0],
    install_requires=["torch=={}.{}.*".format(*TORCH["release"])],
    cmdclass={"build_ext": Build},
    ext_modules=[
        Extension(
            "byway_torch._C",
            sorted(f"src/{source.name}" for source in HERE.glob("src/*.cpp")),
            language="c++",
            define_macros=[("_GLIBCXX_USE_CXX11_ABI", str(TORCH["abi"]))],
            extra_compile_args=[
                *("-std=c++20", "-O2", "-g0", "-Wall", "-Wextra", "-fvisibility=hidden"),
                *(f"-isystem{folder}" for folder in TORCH["includes"] if folder != "/usr/include"),
            ],
            library_dirs=TORCH["libraries"],
            libraries=["c10", "torch_cpu", "torch_python"],
        )
    ],
)
