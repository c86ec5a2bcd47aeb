"""Builds the backend against the PyTorch of the environment that it is installed into.

It links the library of that environment's package `byway`, or else the one that pkg-config finds.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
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
DESCRIBE_BYWAY = """
import byway, json
print(json.dumps({"prefix": str(byway.PREFIX)}))
"""


def ask_environment(program: str) -> tuple[dict[str, Any], str]:
    """Asks another process, since pip hides the environment's packages from this one.

    Gives the answer, or an empty one and the error.
    """
    plain = os.environ | {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    unhidden = {k: v for k, v in plain.items() if k not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    for environment in (plain, unhidden):
        command = [sys.executable, "-c", program]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        if result.returncode == 0:
            return json.loads(result.stdout.splitlines()[-1]), ""
    return {}, result.stderr


def describe_torch() -> dict[str, Any]:
    torch, error = ask_environment(DESCRIBE_TORCH)
    if not torch:
        sys.exit(
            f"{error}\nbyway-torch is built against the PyTorch that will load it, and "
            f"{sys.executable} has none. Install PyTorch first; with an installer other than pip, "
            "also pass --no-build-isolation."
        )
    torch["release"] = tuple(int(part) for part in torch["version"].split(".")[:2])
    if torch["release"] < OLDEST:
        sys.exit(f"byway-torch needs PyTorch 2.11 or later, and this is {torch['version']}.")
    return torch


def find_byway() -> list[str]:
    """Gives the compiler's flags.

    The loader finds the library by its name, so the backend shares it with the NCCL library.
    """
    package, _ = ask_environment(DESCRIBE_BYWAY)
    if package:
        prefix = package["prefix"]
        # The first holds wherever the environment is moved; the second if `byway` lies in another.
        places = ["-Wl,-rpath,$ORIGIN/../byway/lib", f"-Wl,-rpath,{prefix}/lib"]
        return [f"-I{prefix}/include", f"-L{prefix}/lib", "-lbyway", *places]
    command = [os.environ.get("PKG_CONFIG", "pkg-config"), "--cflags", "--libs", "byway"]
    if shutil.which(command[0]):
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode == 0:
            flags = shlex.split(result.stdout)
            return flags + [f"-Wl,-rpath,{flag[2:]}" for flag in flags if flag[:2] == "-L"]
    sys.exit(
        f"byway-torch is built against Byway, and {sys.executable} has none. First install Byway's "
        "wheel, or run `pip install .` at the top of the checkout."
    )


class Build(build_ext):  # type: ignore[misc]
    def build_extension(self, extension: Extension) -> None:
        package = Path(self.get_ext_fullpath(extension.name)).parent
        package.mkdir(parents=True, exist_ok=True)
        (package / "torch-version").write_text(TORCH["version"])
        # PyTorch's headers take far longer than the sources, so they are read only once.
        whole = Path(self.build_temp) / "whole.cpp"
        whole.parent.mkdir(parents=True, exist_ok=True)
        whole.write_text("".join(f'#include "{HERE / name}"\n' for name in extension.sources))
        extension.sources = [str(whole)]
        self.force = True
        super().build_extension(extension)


BYWAY_FLAGS = find_byway()
TORCH = describe_torch()

setup(
    version=re.findall(r"^ *version: '(.*)',$", (CHECKOUT / "meson.build").read_text(), re.M)[0],
    # Not `byway`, which is on no index: pip might fetch somebody else's package of that name.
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
            include_dirs=[flag[2:] for flag in BYWAY_FLAGS if flag.startswith("-I")],
            extra_link_args=[flag for flag in BYWAY_FLAGS if not flag.startswith("-I")],
            library_dirs=TORCH["libraries"],
            libraries=["c10", "torch_cpu", "torch_python"],
        )
    ],
)
