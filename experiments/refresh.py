"""Writes all that depends on the board or on the code: findings, the site, and the generated parts of the docs."""

import contextlib
import io
import re
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from experiments import agreement, drift, early_warning, estimators, sharpness
from experiments.plots import write_finding
from experiments.study import ROOT, Setting
from rlzoo.board.corroboration import trust_in_words
from rlzoo.board.findings import FOLDER
from rlzoo.board.zoo import zoo_page
from rlzoo.cli.main import main
from rlzoo.cli.settings_page import settings_page
from rlzoo.files.writing import write_text
from rlzoo.runs.results import stored_runs
from rlzoo.runs.suite import CORE_ALGORITHMS

BOARD, LEADERS = ROOT / "leaderboard", 3
_QUOTED = re.compile(r"(?s)(```console\n\$ rlzoo (advise [^\n]*)\n).*?```")
_BLOCK = re.compile(r"(?s)(<!-- (\w+) -->\n).*?(<!-- /\2 -->)")
_COLUMNS = 7
"""The README's table ends with the conditions."""


def _readme_table() -> str:
    """The board's first rows, and those of the algorithms that the project set out to rank."""
    header, rule, *rows = re.search(r"(?m)(?:^\|.*\n)+", (BOARD / "README.md").read_text("utf-8"))[0].splitlines()  # type: ignore[index]
    shown = (
        row for index, row in enumerate(rows) if index < LEADERS or row.split("|")[2].split()[0] in CORE_ALGORITHMS
    )
    return "".join(f"{'|'.join(row.split('|')[: _COLUMNS + 1])}|\n" for row in (header, rule, *shown))


def _answer(quoted: re.Match[str]) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(shlex.split(quoted[2]))
    sentence = " ".join(printed.getvalue().partition("\n\n")[0].split())
    return f"{quoted[1]}{textwrap.fill(sentence, 110, break_on_hyphens=False)}\n...\n```"


def generated_docs() -> Iterator[tuple[Path, str]]:
    yield ROOT / "docs/algorithms.md", zoo_page()
    yield ROOT / "docs/settings.md", settings_page()
    blocks = {"board": _readme_table(), "trust": f"{textwrap.fill(trust_in_words(), 120)}\n"}
    for path in (ROOT / "README.md", ROOT / "docs/diagnose.md"):
        text = _QUOTED.sub(_answer, path.read_text("utf-8"))
        yield path, _BLOCK.sub(lambda found: found[1] + blocks[found[2]] + found[3], text)


def refresh() -> None:
    setting = Setting(ROOT / "runs/experiments")
    for study in (sharpness.STUDY, estimators.STUDY, drift.STUDY, early_warning.STUDY, agreement.STUDY):
        write_finding(study.finding(setting, stored_runs(study.kept)), BOARD / FOLDER)
    with contextlib.redirect_stdout(io.StringIO()):
        if main(["leaderboard", str(BOARD)]):
            raise SystemExit(1)
    for path, text in generated_docs():
        write_text(path, text)


if __name__ == "__main__":
    refresh()
