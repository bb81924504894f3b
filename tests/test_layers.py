"""The imports of the package and of the core, wherever they stand, keep to the tables in `docs/architecture.md`."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGE = ROOT / "python" / "fastsim"
# These stand above all parts.
ENTRIES = {"__init__", "__main__"}


def module_name(path: Path) -> str:
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for pattern in ("*.py", "*.pyi") for path in PACKAGE.rglob(pattern)}


def imports(module: str) -> set[str]:
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            wholes = (f"{node.module}.{alias.name}" for alias in node.names)
            found |= {name if name.removeprefix("fastsim.") in MODULES else str(node.module) for name in wholes}
    return {name.partition(".")[2] or "__init__" for name in found if name.partition(".")[0] == "fastsim"}


def part_of(module: str) -> str:
    return module.partition(".")[0]


def layers(folder: str = "python/fastsim", base: frozenset[str] = frozenset({"_core"})) -> dict[str, set[str]]:
    """All that each part may use. A row can name only rows above it, so the table has no circle."""
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    table = page.partition(f"| In `{folder}/` |")[2].partition("\n\n")[0]
    allowed = {part: {part} for part in base}
    for part, named in re.findall(r"^\| `(\w+(?:/\w+)?)\S*` \|.*\|(.*)\|$", table, re.MULTILINE):
        allowed[part] = {part, *base}.union(*(allowed[name] for name in re.findall(r"`([\w/]+)`", named)))
    return allowed


def test_the_table_has_every_part() -> None:
    assert layers().keys() == set(map(part_of, MODULES)) - ENTRIES


@pytest.mark.parametrize("part", layers())
def test_a_part_uses_only_what_it_may(part: str) -> None:
    uses = {(module, used) for module in MODULES if part_of(module) == part for used in imports(module)}
    allowed = layers()[part]
    assert not {(module, used) for module, used in uses if part_of(used) not in allowed}


def test_no_modules_import_each_other() -> None:
    assert set(TopologicalSorter({module: imports(module) for module in MODULES}).static_order()) == MODULES.keys()


CORE = ROOT / "rust/core/src"
CORE_LAYERS = layers("rust/core/src", frozenset())


def core_part(path: str) -> str:
    first, _, rest = path.removesuffix(".rs").replace("::", "/").partition("/")
    nested = f"{first}/{rest.partition('/')[0]}"
    return nested if nested in CORE_LAYERS else first


def core_uses(path: Path) -> set[str]:
    """Names that the root exports count for the part that they come from."""
    exported = re.findall(r"pub use (\w+)::(.*);", (CORE / "lib.rs").read_text(encoding="utf-8"))
    homes = {name: part for part, names in exported for name in re.findall(r"\b[A-Z]\w+", names)}
    code = re.sub(r"//.*", "", path.read_text(encoding="utf-8").partition("#[cfg(test)]")[0])
    named = re.findall(r"\bcrate::(\{[^}]*\}|[\w:]+)", code)
    names = {name for group in named for name in re.findall(r"\w[\w:]*", group)}
    return {homes.get(name.partition("::")[0], "options") if name[0].isupper() else core_part(name) for name in names}


def test_the_core_table_has_every_part() -> None:
    assert {path.stem for path in CORE.iterdir()} - {"lib"} == {part.partition("/")[0] for part in CORE_LAYERS}


@pytest.mark.parametrize("part", CORE_LAYERS)
def test_a_part_of_the_core_uses_only_what_it_may(part: str) -> None:
    files = [path for path in CORE.rglob("*.rs") if core_part(path.relative_to(CORE).as_posix()) == part]
    assert files
    assert not {
        (path.name, used) for path in files if path.stem != "tests" for used in core_uses(path) - CORE_LAYERS[part]
    }
