"""Print the lowest version of each dependency that pyproject.toml allows, for `make floors`."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

LEFT_OUT = {
    "dev",  # Users do not install it.
    "cuda",  # It needs a GPU.
    "torchao",  # It needs a later torch than the `torch` extra does.
}


def lowest_versions(pyproject: Path) -> list[str]:
    """Turn each `name>=version` into `name==version`, and refuse a dependency with no floor."""
    document = tomllib.loads(pyproject.read_text())
    needs = document["build-system"]["requires"] + document["project"]["dependencies"]
    for extra, more in document["project"]["optional-dependencies"].items():
        if extra not in LEFT_OUT:
            needs += more
    pins = []
    for need in map(Requirement, needs):
        floors = [bound.version for bound in need.specifier if bound.operator == ">="]
        if not floors:
            raise ValueError(f"{pyproject} gives {need.name} no lowest version")
        pins.append(f"{need.name}=={floors[0]}")
    return pins


if __name__ == "__main__":
    print(*lowest_versions(Path(__file__).parents[1] / "pyproject.toml"), sep="\n")
