import re
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tyro.conf import Positional

from rlzoo.cli.common import CommonOptions, Outcome, named_columns, require_at_least, tell
from rlzoo.errors import UserError
from rlzoo.files.text import printable

if TYPE_CHECKING:
    from rlzoo.diagnosis.verdict import Diagnosis

FAILED, INTERRUPTED = 3, 130


@dataclass(frozen=True)
class Options(CommonOptions):
    """Judge runs from the logs of any trainer: console output, JSON, CSV, TensorBoard events or rlzoo's run folders.

    Example: rlzoo diagnose train.log --follow --fail-on collapsed
    """

    logs: Positional[tuple[Path, ...]] = ()
    """Log files or run folders."""
    column: tuple[str, ...] = ()
    """Other keys, as SIGNAL=KEY: step, run, reward, accuracy, mismatch, entropy, grad_norm, length or truncated."""
    log_every: int | None = None
    """Steps between the records of a log that does not number them."""
    out: Path | None = None
    """The folder for the plots. By default runs/diagnose; with --json, no plots."""
    follow: bool = False
    """Keep reading as the logs grow, and print each change of verdict."""
    fail_on: Literal["too-short", "warning", "not-learning", "collapsed"] | None = None
    """Exit with status 3 at this verdict or a worse one. They are listed from mild to worst."""
    interval: float = 1.0
    """With --follow, the seconds between looks."""
    idle: float | None = None
    """With --follow, stop once nothing has been written for this many seconds."""


def run(options: Options) -> Outcome:
    require_at_least(1, log_every=options.log_every)
    if not options.logs:
        raise UserError("Name a log file or a run folder, as in: rlzoo diagnose train.log")
    columns = named_columns(options.column)
    for flag, seconds in (("interval", options.interval), ("idle", options.idle)):
        if seconds is not None and not 0 < seconds < 1e9:
            raise UserError(f"--{flag} takes a number of seconds above 0, not {seconds}.")
    if options.idle is not None and not options.follow:
        raise UserError("--idle says when to stop following. Add --follow.")
    from rlzoo.diagnosis.logs.diagnosing import diagnoses

    if options.follow:
        return _follow(options, columns)
    found = diagnoses(options.logs, columns, options.log_every)
    return _outcome(options, found, [each for each in found if options.fail_on and each.is_at_least(options.fail_on)])


def _follow(options: Options, columns: dict[str, str]) -> Outcome:
    from rlzoo.diagnosis.logs.watch import Watch

    with closing(Watch(options.logs, columns, options.log_every, options.fail_on)) as watch:
        try:
            for news in watch.news(options.interval, options.idle):
                tell([news])
        except KeyboardInterrupt:
            return _outcome(options, watch.diagnoses, watch.failed, interrupted=True)
        return _outcome(options, watch.diagnoses, watch.failed)


def _outcome(
    options: Options, diagnoses: "list[Diagnosis]", failed: "list[Diagnosis]", interrupted: bool = False
) -> Outcome:
    results = [each.as_dict() for each in diagnoses]
    if out := options.out or (None if options.json else Path("runs/diagnose")):
        from rlzoo.board.figures.plots import save_png
        from rlzoo.diagnosis.figure import diagnosis_figure
        from rlzoo.files.writing import make_folder
        from rlzoo.seeding import derive

        make_folder(out)
        for index, (diagnosis, result) in enumerate(zip(diagnoses, results, strict=True)):
            name = diagnosis.history.name
            mark = derive(name + "'" * sum(each["name"] == name for each in results[:index])) % 16**6
            path = out / f"{re.sub(r'[^A-Za-z0-9-]+', '_', Path(name).name)[-60:]}-{mark:06x}.png"
            save_png(diagnosis_figure(diagnosis), path)
            result["plot"] = str(path)

    def show() -> None:
        from rlzoo.cli.show.diagnosis import print_diagnosis

        for diagnosis, result in zip(diagnoses, results, strict=True):
            print_diagnosis(diagnosis)
            print(printable(f"  Plot: {result['plot']}\n"))

    if failed:
        verdicts = "; ".join(f"{each.history.name} is judged {each.verdict}" for each in failed)
        return Outcome({"runs": results}, show, FAILED, f"{verdicts} (--fail-on {options.fail_on}).")
    return Outcome({"runs": results}, show, INTERRUPTED if interrupted else 0, "stopped following.")
