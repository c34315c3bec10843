from dataclasses import dataclass, replace
from pathlib import Path

from tyro.conf import Positional

from rlzoo.cli.common import CommonOptions, Outcome, require_at_least, require_distinct
from rlzoo.errors import UserError, unknown
from rlzoo.files.text import printable

_BOARD, _STORED = Path("leaderboard"), Path("benchmark/studies")


@dataclass(frozen=True)
class Options(CommonOptions):
    """Test the ranking, or answer an open question about it. It runs what is missing, and resumes.

    Example: rlzoo study phenomenon
    """

    name: Positional[str] = ""
    """Without one, the studies are listed."""
    out: Path | None = None
    """The folder for the runs and the finding. By default runs/studies/NAME."""
    board: Path | None = None
    """The results to compare with. By default, the published ones."""
    suite: str | None = None
    """A suite with axes. By default, the study's own."""
    seeds: tuple[int, ...] = ()
    """In place of the study's own."""
    stored: Path | None = None
    """Take runs from this folder, such as benchmark/studies/NAME, in place of making them again."""
    publish: bool = False
    """In a checkout: store the runs in benchmark/studies/NAME, and the finding in leaderboard/studies."""
    workers: int | None = None
    """Runs at a time. By default, as many as the cores hold."""


def run(options: Options) -> Outcome:
    from rlzoo.studies.catalogue import STUDIES
    from rlzoo.studies.findings import FOLDER

    if not options.name:
        listed = "\n".join(f"{name:<17}{each.suite:<10}{each.question}" for name, each in STUDIES.items())
        return Outcome({name: each.question for name, each in STUDIES.items()}, lambda: print(listed))
    if options.name not in STUDIES:
        raise unknown("study", options.name, STUDIES)
    study, suite = STUDIES[options.name], options.suite or STUDIES[options.name].suite
    if options.publish and (options.seeds or options.board or suite != study.suite or not _BOARD.is_dir()):
        raise UserError("--publish works in a checkout, with the study's own seeds, suite and board.")
    require_at_least(1, workers=options.workers)
    require_at_least(0, seeds=min(options.seeds, default=0))
    require_distinct(seeds=options.seeds)
    from rlzoo.api.running import require_success, run_batches
    from rlzoo.files.writing import exclusive
    from rlzoo.report.figures.findings import write_finding
    from rlzoo.report.terminal.findings import print_finding
    from rlzoo.runs.results import compact, find_runs, publish
    from rlzoo.runs.stored import StoredRun
    from rlzoo.scoring.advice import published_folder
    from rlzoo.studies.study import Setting, is_among, merged

    folder = study.shares or study.name
    out, kept = options.out or Path("runs/studies", folder), _STORED / folder
    setting = Setting(out, options.board or published_folder() / "results", suite, options.seeds)
    if not setting.suite().axes:
        raise UserError(f"A study needs a suite with axes, such as ladder, and {suite} has none.")
    source = options.stored or (kept if options.publish and kept.is_dir() else None)
    runs, version = find_runs(source) if source else [], setting.suite().version
    if others := {run.record.suite.version for run in runs} - {version}:
        raise UserError(
            f"{source} holds runs of version {min(others)} of the suite, which is now at version {version}. "
            "Move that folder away to make them again."
        )
    with exclusive(out):
        for batch in study.batches(replace(setting, stored=runs)):
            if jobs := [job for job in batch.jobs if not is_among(job, runs)]:
                require_success(run_batches(batch.by_conditions(jobs), options.workers))
                runs = merged(runs, [StoredRun.read(job.folder) for job in jobs])
            if options.publish:
                # Samples of log-probs are most of a stored run's size, and only the claims' figures read them.
                whole = study.kind == "claims"
                publish(runs if whole else [replace(each, tokens=()) for each in runs], kept, each_step=whole)
        # From the runs as they are stored, so that the stored ones give the same finding.
        finding = study.finding(setting, list(map(compact, runs)))
        path = write_finding(finding, _BOARD / FOLDER if options.publish else out)

    def show() -> None:
        print_finding(finding)
        print(printable(f"Written: {path}" + (" and its plot" if finding.panels else "")))

    return Outcome(finding.model_dump(mode="json"), show)
