"""What stands beside the results in a leaderboard's folder: studies, the paper's claims and large runs."""

import struct
from dataclasses import dataclass
from pathlib import Path

from rlzoo.board.cells import Rows, text_rows
from rlzoo.board.claims import rounding
from rlzoo.board.claims.effects import CLAIMS
from rlzoo.board.claims.report import HEADER, REPORT, verdict_row
from rlzoo.board.findings import FOLDER, read_findings
from rlzoo.board.folder import published_folder
from rlzoo.board.large_runs import with_published
from rlzoo.runs.record import parse_json

_LESSONS = ("growth", "why-it-falls", "rescue")
"""The findings that a reader comes for."""


@dataclass(frozen=True)
class Picture:
    path: str
    width: int
    height: int


class Evidence:
    """A folder of one's own runs has none, so its site shows the published board's, and says so."""

    def __init__(self, folder: Path) -> None:
        self._folder, self.is_published = folder, (folder / FOLDER).is_dir()
        source = folder if self.is_published else published_folder()
        self.sources, findings = with_published(folder), read_findings(source)
        self.tests = [each for each in findings if each.kind == "test"]
        first = {name: place for place, name in enumerate(_LESSONS)}
        self.questions = [each for each in findings if each.kind != "test"]
        self.questions.sort(key=lambda each: first.get(each.name, len(first)))
        verdicts = source / "claims" / REPORT
        self.claims = parse_json(verdicts.read_bytes(), verdicts) if verdicts.is_file() else None

    @property
    def lesson(self) -> str:
        """The first sentence of each of those."""
        openings = (each.conclusion.partition(". ")[0] for each in self.questions if each.name in _LESSONS)
        return " ".join(f"{each.removesuffix('.')}." for each in openings) or "No experiment has been run yet."

    @property
    def tests_in_words(self) -> str:
        met = [each.met for each in self.tests]
        counts = {"met": met.count(True), "missed": met.count(False), "without a target": met.count(None)}
        return ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "none has been run"

    def claim_rows(self) -> Rows:
        return text_rows(HEADER, map(verdict_row, self.claims["claims"] if self.claims else []))

    def claim_figures(self) -> dict[int, list[str]]:
        """The paper's figures that `rlzoo reproduce` drew beside this board, by number, with the claims they show."""
        shown = {each.statement: each.figure for each in CLAIMS.values()} | {rounding.STATEMENT: rounding.FIGURE}
        numbers = (path.stem.removeprefix("figure-") for path in (self._folder / "claims").glob("figure-*.png"))
        drawn = sorted(int(each) for each in numbers if each.isdecimal())
        return {number: [claim for claim, figure in shown.items() if figure == number] for number in drawn}

    def claim_anchors(self) -> dict[str, str]:
        return {claim: f"figure-{number}" for number, claims in self.claim_figures().items() for claim in claims}

    def picture(self, path: str) -> Picture | None:
        """With its size, so that the page does not move as it loads."""
        header = (self._folder / path).read_bytes()[:24] if (self._folder / path).is_file() else b""
        is_png = len(header) == 24 and header.startswith(b"\x89PNG")
        return Picture(path, *struct.unpack(">II", header[16:])) if is_png else None
