"""Prints the oldest version that pyproject.toml allows of each dependency, as pip's constraints."""

import tomllib
from pathlib import Path

project = tomllib.loads(Path(__file__).parent.with_name("pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    if ">=" not in requirement:
        raise SystemExit(f"The dependency {requirement} names no oldest version.")
    print(requirement.replace(">=", "==", 1))
