"""The rules of CONTRIBUTING.md that the import linter can't check."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "sparkrel"
HANDLE = re.compile(r"_j[a-z]\w*|_(sc|gateway|path|value|encryption_enabled|ensure_initialized|pickled_broadcast_vars)")


def unchecked_handles(source, in_spark):
    """The lines that name a private handle of Spark's, also as a string, where none may be."""

    def lines(tree):
        names = ((node, getattr(node, "attr", None) or getattr(node, "value", None)) for node in ast.walk(tree))
        return {node.lineno for node, name in names if isinstance(name, str) and HANDLE.fullmatch(name)}

    tree = ast.parse(source)
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and in_spark]
    checked = [node for node in functions if re.search(r"Checked on Spark \d", ast.get_docstring(node) or "")]
    return lines(tree).difference(*map(lines, checked))


def test_private_handles_are_only_in_functions_of_the_spark_package_that_say_where_they_were_checked():
    found = {
        f"{path.relative_to(ROOT)}:{line}"
        for path in (*PACKAGE.rglob("*.py"), *ROOT.glob("jobs/*.py"))
        for line in unchecked_handles(path.read_text(), path.parent == PACKAGE / "spark")
    }
    assert found == set()
    source = 'def f(s):\n    """Checked on Spark 4.3."""\n    s._jvm\ndef g(s):\n    getattr(s, "_jdf")'
    assert (unchecked_handles(source, True), unchecked_handles(source, False)) == ({5}, {3, 5})


def test_every_package_has_its_folder_of_tests_and_its_row_in_the_guide():
    guide, packages = (
        (ROOT / "CONTRIBUTING.md").read_text(),
        [path.parent.name for path in PACKAGE.glob("*/__init__.py")],
    )
    assert "pipeline" in packages
    assert [name for name in packages if f"`{name}/`" not in guide or not (ROOT / "tests" / name).is_dir()] == []
