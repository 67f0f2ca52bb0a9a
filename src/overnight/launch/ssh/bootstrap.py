"""Lay an environment for one run over the host's Python, which is left as it is.

A script that needs only the standard library: `python bootstrap.py REQUIREMENT...`, in the workspace.
"""

import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path


def main(requirements: list[str]) -> None:
    folder = Path("venv").absolute()
    shutil.rmtree(folder / "bin", ignore_errors=True)  # The Python may be another than last time.
    venv.create(folder, symlinks=True)
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    # The host's Python is often a virtual environment too, which `system_site_packages` would look past.
    inherited = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    lines = [
        f"import site; site.addsitedir({path!a})\n" for path in (str(folder.parent / "package"), *inherited)
    ]
    (libraries / "overnight.pth").write_text("".join(lines))
    sys.path.insert(0, str(libraries))

    torch = next(each for each in requirements if each.startswith("torch"))
    if version := _version("torch"):
        if _release(version) < _release(torch.partition(">=")[2]):
            sys.exit(
                f"{sys.executable} has torch {version}, and overnight needs {torch}.\n"
                "Upgrade it there, or name another Python with --set ssh.python=PATH."
            )
        requirements = [f"torch=={version}" if each == torch else each for each in requirements]
    if not all(map(_is_met, requirements)):
        _install(str(folder / "bin" / "python"), requirements)


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def _is_met(text: str) -> bool:
    if not _version("packaging"):
        return False  # Our dependencies would have brought it.
    from packaging.requirements import Requirement

    requirement = Requirement(text)
    version = _version(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def _install(python: str, requirements: list[str]) -> None:
    commands = [["ensurepip"]] * (not _version("pip"))
    commands.append(["pip", "install", "--quiet", "--no-input", "--disable-pip-version-check", *requirements])
    for command in commands:
        if subprocess.run([python, "-m", *command], stdout=subprocess.DEVNULL).returncode:
            sys.exit(
                f"{command[0]} could not install overnight's dependencies beside {sys.executable}.\n"
                "Install them there, or name another Python with --set ssh.python=PATH."
            )


if __name__ == "__main__":
    main(sys.argv[1:])
