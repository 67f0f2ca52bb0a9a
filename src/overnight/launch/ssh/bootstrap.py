"""Lay an environment for one run over the host's Python, which is left as it is.

A script that needs only the standard library. In the workspace, it reads `package/requirements.json`,
and prints JSON: the host's Python, and the versions that it has in place of those asked for.
"""

import importlib
import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

_VENV = Path("venv").absolute()
_PYTHON = str(_VENV / "bin" / "python")
_PIP = [_PYTHON, "-m", "pip", "install", "--quiet", "--no-input", "--disable-pip-version-check"]
# Building an old version from source, for a newer Python, takes long and mostly fails.
_WHEELS_ONLY = "--only-binary=:all:"


def main(requirements: list[str], versions: dict[str, str]) -> None:
    _create_venv()
    torch = next(each for each in requirements if each.startswith("torch"))
    if version := _version("torch"):
        if _release(version) < _release(torch.partition(">=")[2].partition(",")[0]):
            sys.exit(
                f"{sys.executable} has torch {version}, and overnight needs {torch}.\n"
                "Upgrade it there, or name another Python with --set ssh.python=PATH."
            )
        requirements = [f"torch=={version}" if each == torch else each for each in requirements]
        versions.pop("torch", None)
    if _differing(versions) or not all(map(_is_met, requirements)):
        _install(requirements, versions)
    others = {name: found for name in _differing(versions) if (found := _version(name))}
    print(json.dumps({"python": sys.executable, "other_versions": others}))


def _create_venv() -> None:
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": str(_VENV)}))
    # The host's Python is often a virtual environment too, which `system_site_packages` would look past.
    inherited = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    paths = (str(_VENV.parent / "package"), *inherited)
    text, link = (
        "".join(f"import site; site.addsitedir({path!a})\n" for path in paths),
        libraries / "overnight.pth",
    )
    # What was installed beside another Python would hide this one's own packages, and its torch.
    same_python = link.exists() and link.read_text() == text
    shutil.rmtree(_VENV / "bin" if same_python else _VENV, ignore_errors=True)
    venv.create(_VENV, symlinks=True)
    link.write_text(text)
    sys.path.insert(0, str(libraries))


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _release(version: str) -> list[int]:
    return [int(part) for part in version.split(".")[:2]]


def _differing(versions: dict[str, str]) -> list[str]:
    return [name for name, version in versions.items() if (_version(name) or "").partition("+")[0] != version]


def _is_met(text: str) -> bool:
    if not _version("packaging"):
        return False  # It is one of our dependencies.
    from packaging.requirements import Requirement

    requirement = Requirement(text)
    if requirement.marker and not requirement.marker.evaluate():
        return True
    version = _version(requirement.name)
    return version is not None and requirement.specifier.contains(version, prereleases=True)


def _install(requirements: list[str], versions: dict[str, str]) -> None:
    """Install these versions. Where the host cannot have one, the declared range decides."""
    has_pip = bool(_version("pip")) or _succeeds([_PYTHON, "-m", "ensurepip"])
    if has_pip and not _install_pinned(requirements, versions):
        # A version may have no wheel for this Python or platform.
        names = _differing(versions)
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(lambda name: _has_wheel(name, versions[name]), names))
        absent = {name for name, has_wheel in zip(names, found, strict=True) if not has_wheel}
        if absent:
            _install_pinned(requirements, {name: versions[name] for name in versions.keys() - absent})
    if all(map(_is_met, requirements)):
        return
    if not (has_pip and subprocess.run([*_PIP, *requirements], stdout=subprocess.DEVNULL).returncode == 0):
        sys.exit(
            f"{'pip' if has_pip else 'ensurepip'} could not install overnight's dependencies beside"
            f" {sys.executable}.\nInstall them there, or name another Python with --set ssh.python=PATH."
        )


def _install_pinned(requirements: list[str], versions: dict[str, str]) -> bool:
    """A constraint installs nothing itself, so what only another platform needs is passed over."""
    constraints = Path("constraints.txt")
    constraints.write_text("".join(f"{name}=={version}\n" for name, version in versions.items()))
    return _succeeds([*_PIP, _WHEELS_ONLY, f"--constraint={constraints}", *requirements])


def _has_wheel(name: str, version: str) -> bool:
    return _succeeds([*_PIP, _WHEELS_ONLY, "--dry-run", "--no-deps", "--retries=1", f"{name}=={version}"])


def _succeeds(command: list[str]) -> bool:
    done = subprocess.run(command, capture_output=True)
    importlib.invalidate_caches()
    return done.returncode == 0


if __name__ == "__main__":
    main(**json.loads(Path("package/requirements.json").read_text()))
