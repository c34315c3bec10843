"""The package works away from its checkout."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from support import ON_SMALL, ROOT

PIP = (sys.executable, "-m", "pip", "--quiet")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_bench_runs_from_an_installed_copy(tmp_path, way):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=_not_source)
    if way == "wheel":
        run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
        package = next(tmp_path.glob("rlvr_zoo-*.whl"))
    else:
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m", "."],
        ):
            run("git", *words, cwd=source)
        package = f"git+file://{source}"
    run(*PIP, "install", *OFFLINE, "--target", site, package)
    assert {path.name.partition("-")[0] for path in site.iterdir()} == {"bin", "rlzoo", "rlvr_zoo"}
    shipped = {path.relative_to(site) for path in (site / "rlzoo").rglob("*")}
    assert {path.relative_to(source) for path in (source / "rlzoo").rglob("*.*")} <= shipped

    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    places = "import rlzoo.algorithms as a, rlzoo.start as b, rlzoo.suites as c; print(a, b, c)"
    assert run(sys.executable, "-c", places, **away).count(str(site)) == 3
    words = ("bench", "gspo+tis", "--seeds", 1, "--steps", 3, "--json", *ON_SMALL)
    assert json.loads(run(site / "bin/rlzoo", *words, **away))["tracks"]["quantized"][0]["seeds"] == 1


def test_every_package_that_the_source_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = [
        *project["dependencies"],
        *(each for extra in project["optional-dependencies"].values() for each in extra),
    ]
    declared = {re.match(r"[\w-]+", each)[0].replace("_", "-") for each in listed}
    imported = set()
    for path in (*(ROOT / "rlzoo").rglob("*.py"), *(ROOT / "algorithms").glob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module]
                imported |= {name.partition(".")[0] for name in names}
    owners, hosts = packages_distributions() | {"megatron": ["megatron-core"]}, {"skyrl", "slime", "verl"}
    needed = {owners.get(name, [name])[0] for name in imported - sys.stdlib_module_names - hosts - {"rlzoo"}}
    assert {name.lower().replace("_", "-") for name in needed} - declared == set()


def _not_source(folder, names):
    wanted = ("rlzoo", "algorithms", "benchmark", "leaderboard", "pyproject.toml", "README.md", "LICENSE")
    return [name for name in names if name == "__pycache__" or (str(folder) == str(ROOT) and name not in wanted)]


def test_make_explains_a_python_that_is_too_old_and_builds_nothing_with_it(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "old.py").write_text("import sys\nsys.version_info = (3, 9, 6)\nexec(sys.argv[2])\n")
    done = subprocess.run(["make", "bench", f"PYTHON={sys.executable} old.py"], cwd=tmp_path, capture_output=True)
    assert (b"is 3.9. Name another" in done.stderr, (tmp_path / ".venv").exists()) == (True, False)
