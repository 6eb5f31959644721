import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from services import ROOT


def name_of(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def test_every_package_that_the_source_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [one for extra, own in project["optional-dependencies"].items() if extra != "dev" for one in own]
    declared, imported = set(map(name_of, project["dependencies"] + extras)), set()
    for file in (ROOT / "platform").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    providers = packages_distributions()
    assert "torch" in imported
    others = imported - sys.stdlib_module_names
    assert {module for module in others if declared.isdisjoint(map(name_of, providers.get(module, [])))} == set()
