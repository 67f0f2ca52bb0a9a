"""Install the project into a new environment: `python .ci/environments.py wheel|lowest FOLDER`.

wheel   has the built wheel, no extras, and whichever versions pip chooses.
lowest  has the checkout with every extra, at the lower bounds in pyproject.toml, and the test tools.

Both borrow torch from the Python that runs this script, and nothing else.
"""

import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[1]
UNUSED_TOOLS = {"import-linter", "ipykernel", "mypy", "nbclient", "ruff", "types-PyYAML"}


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def lower_bound(line):
    """Turn `name>=1.2,<2` into `name==1.2`."""
    requirement = Requirement(line)
    bounds = {each.operator: each.version for each in requirement.specifier}
    if not {">=", "<"} <= bounds.keys():
        sys.exit(f"pyproject.toml: give {line} both bounds, as in name>=1.2,<2")
    return f"{requirement.name}=={bounds['>=']}"


def lowest(folder):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    extras = project["optional-dependencies"]
    tools = [tool for tool in extras.pop("dev") if tool not in UNUSED_TOOLS]
    pins = [lower_bound(line) for lines in (project["dependencies"], *extras.values()) for line in lines]
    # The test tools are not under test, so they keep their usual versions.
    usual = (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()
    constraints = [pin for pin in pins if not pin.startswith("torch==")]
    constraints += [pin for pin in usual if pin.partition("==")[0] in tools]
    path = folder / "constraints.txt"
    path.write_text("\n".join(constraints), encoding="utf-8")
    return ["--constraint", path, "--editable", f"{ROOT}[{','.join(extras)}]", *tools]


def wheel(folder):
    pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    return list(folder.glob("*.whl"))


def main(kind, folder):
    # The wheel's environment needs a pip of its own, to follow the advice on a missing extra.
    venv.create(folder, symlinks=True, clear=True, with_pip=kind == "wheel")
    libraries = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    torch = metadata.distribution("torch")
    for name in {file.parts[0] for file in torch.files} - {".."}:
        (libraries / name).symlink_to(torch.locate_file(name))
    requirements = {"wheel": wheel, "lowest": lowest}[kind](folder)
    # With its version fixed, pip cannot replace the borrowed torch, which would delete the original.
    pip(
        "--python", folder / "bin/python", "install", "--no-compile", f"torch=={torch.version}", *requirements
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
