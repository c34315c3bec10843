"""From an algorithm's file to its row on the board, in a checkout of the repository."""

import re
import shutil
import subprocess
import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import rlzoo
from rlzoo.api.benchmark import benchmark
from rlzoo.api.choices import SuiteChoices, tell
from rlzoo.board.forecast import forecast
from rlzoo.board.published import published_twins
from rlzoo.board.publishing import publish_to
from rlzoo.board.results import Results
from rlzoo.board.site.pages import write_site
from rlzoo.board.site.texts import RecipesOf
from rlzoo.board.table import Table
from rlzoo.engine.models.load_model import load_model, model_folder
from rlzoo.errors import UserError
from rlzoo.files.writing import write_text
from rlzoo.machine import can_be_portable
from rlzoo.objective.check.conformance import conformance
from rlzoo.objective.reach import unportable
from rlzoo.objective.sources import installed
from rlzoo.runs.suite import Suite

ALGORITHMS, BOARD = Path("algorithms"), Path("leaderboard")
_SUITES, _REFRESH = Path("benchmark/suites"), Path("experiments/refresh.py")


def submit(
    file: Path, choices: SuiteChoices, out: Path | None, workers: int | None, recipes_of: RecipesOf
) -> tuple[str, Results, bool]:
    """The entry's name, the board with it, and whether its files are staged for a commit."""
    name = re.sub("[-_]", "-", file.stem.lower())
    home, suite = ALGORITHMS / f"{name.replace('-', '_')}.py", choices.load_suite()
    out, spec = out or Path("runs/submit") / name, _entered(file, name, home)
    _require_verifiable(suite)

    def run(spec: str, seeds: tuple[int, ...]) -> Results:
        return benchmark(choices, [spec], (), seeds, out, workers, False, None).results_or_raise()

    first = Table(row for row in run(spec, suite.seeds[:1]).table if row.algorithm == spec)
    rivals = Results(published_twins(first) or first)
    tell([forecast(Results(first).overall[spec], rivals), "To stop here, press Ctrl-C. The same command resumes."])
    run(spec, suite.seeds)
    if not home.exists():
        shutil.copyfile(file, home)
        invalidate_caches()
    _list_in_suite(name, suite)
    # Under its own name it finds those runs done.
    finished = run(name, suite.seeds).table.by_algorithm[name]
    write_site(board := publish_to(finished.runs, BOARD), BOARD, recipes_of)
    if _REFRESH.exists():
        subprocess.run([sys.executable, "-m", "experiments.refresh"], check=True, stdout=sys.stderr)
    return name, board, _stage(home)


def _entered(file: Path, name: str, home: Path) -> str:
    """The spec to run: the file, or its name once the same text is in algorithms/."""
    folders = [Path(each).resolve() for each in import_module("rlzoo.algorithms").__path__]
    if ALGORITHMS.resolve() not in folders:
        raise UserError(
            "Run this at the top of a checkout of rlzoo, with the rlzoo in its .venv. `make bench` builds it."
        )
    if file.suffix != ".py" or not re.fullmatch(r"[a-z][a-z0-9-]{0,59}", name):
        raise UserError(
            f"{file} cannot be entered. Name a .py file with letters, digits, _ and -, starting with a letter."
        )
    algorithm = rlzoo.algorithm(file)
    if helpers := [path for source in algorithm.description.parts for path, _ in source.helpers]:
        raise UserError(f"{file} imports {helpers[0]}, which others lack. Put all of its code into the one file.")
    if failed := next((each for each in conformance(algorithm) if not each.passed), None):
        raise UserError(f"{file} fails `rlzoo check`, so it cannot be ranked: {failed.detail}.")
    tell(list(unportable(algorithm.texts)))
    is_in_place = home.exists() and home.read_bytes() == file.read_bytes()
    if name in installed() and not is_in_place:
        raise UserError(f"There is another algorithm named {name}, which is left as it is. Rename your file.")
    return name if is_in_place else str(file)


def _require_verifiable(suite: Suite) -> None:
    if not suite.engine.portable:
        return
    if not can_be_portable():
        raise UserError("Nobody could verify a run from this machine. Submit from Linux on x86-64 with AVX2.")
    if load_model(model_folder(suite.model.source), suite.engine).model.kind != "compiled":
        raise UserError("Without the kernel, nobody could verify these runs. Install a C++ compiler.")


def _list_in_suite(name: str, suite: Suite) -> None:
    if name not in suite.algorithms and (path := _SUITES / f"{suite.name}.toml").exists():
        listed = re.sub(
            r"(?m)^algorithms = \[[^]]*", lambda found: f'{found[0]}    "{name}",\n', path.read_text("utf-8")
        )
        write_text(path, listed)


def _stage(home: Path) -> bool:
    """Of the rest, only files that git tracks already."""
    generated = [str(each) for each in (_SUITES, Path("docs"), Path("README.md")) if each.exists()]
    commands = [["git", "add", str(home), str(BOARD)], *([["git", "add", "--update", *generated]] if generated else [])]
    return bool(shutil.which("git")) and not any(
        subprocess.run(each, capture_output=True).returncode for each in commands
    )
