from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from rlzoo.cli.common import CommonOptions, Outcome, require_at_least
from rlzoo.files.text import printable
from rlzoo.tasks.settings import GraderName


@dataclass(frozen=True)
class Options(CommonOptions):
    """Show the answer that the grader finds in each of your responses, its grade, and the reason.

    Example: rlzoo grade runs/a/samples.jsonl --only wrong
    """

    file: tyro.conf.Positional[Path]
    """JSONL, JSON, CSV or Parquet, with a gold answer and a response, or a list of them, in each row."""
    response_column: str | None = None
    """The column of responses. By default response, responses, completion, output or the like."""
    answer_column: str | None = None
    """The column of gold answers. By default gold, ground_truth, answer or the like."""
    grader: GraderName = "rlzoo"
    """rlzoo's own grader, or Math-Verify, which needs the `math-verify` extra."""
    only: Literal["right", "wrong", "timeout", "disagreements", "differences"] | None = None
    """List only these. A disagreement is a grade that the file's own `correct` or `reward` column contradicts.
    `differences` runs both graders, and lists the responses that only one of them accepts."""
    rows: int = 200
    """The most responses to list in the table. --json lists them all."""


def run(options: Options) -> Outcome:
    require_at_least(0, rows=options.rows)
    from rlzoo.cli.show.tables import print_table
    from rlzoo.errors import UserError
    from rlzoo.files.text import first_bytes
    from rlzoo.tasks.audit import grade_file

    path = options.file.expanduser()
    first_bytes(path)  # or a mistyped path would be looked for on the hub
    rival: GraderName = "math-verify" if options.grader == "rlzoo" else "rlzoo"
    other = rival if options.only == "differences" else None
    result = grade_file(str(path), options.response_column, options.answer_column, options.grader, other)
    summary, columns = result["summary"], result["columns"]
    if options.only == "disagreements" and "recorded" not in columns:
        raise UserError(f"{path} has no correct, acc, reward or score column for a grade to disagree with.")
    if options.only:
        mark = {"disagreements": "disagrees", "differences": "differs"}.get(options.only)
        result["responses"] = [
            each for each in result["responses"] if (each[mark] if mark else each["grade"] == options.only)
        ]

    def show() -> None:
        listed = result["responses"]
        rows = [
            (
                each["place"].removeprefix(str(path)).lstrip(":, "),
                _short(each["gold"]),
                _short(each["extracted"] or ""),
                each["grade"] + " *" * bool(each["disagrees"]),
                each["reason"],
                *([_short(f"{each['other']['grade']}: {each['other']['extracted'] or 'no answer'}")] if other else []),
            )
            for each in listed[: options.rows]
        ]
        if rows:
            title = printable(f"{path.name}: `{columns['response']}` against `{columns['answer']}`")
            print_table(title, ("Line", "Gold", "Extracted", "Grade", "Reason", *([other] if other else [])), rows)
        if len(listed) > len(rows):
            print(f"{len(listed) - len(rows):,} more are not listed. Raise --rows, or use --json.")
        print(f"{summary['right']:,} of {summary['responses']:,} right ({summary['accuracy']:.1%}).")
        for reason, count in summary["reasons"].items():
            print(f"{count:>6,}  {reason}")
        if other:
            print(f"Responses on which {options.grader} and {other} differ: {summary['differences']:,}.")
        if "recorded" in columns:
            print(f"Grades that disagree with the file's `{columns['recorded']}` (*): {summary['disagreements']:,}.")

    return Outcome(result, show)


def _short(text: str) -> str:
    line = " ".join(text.split())
    return printable(line if len(line) <= 60 else f"{line[:57]}...")
