from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from rlzoo.board.large_runs import CONDITION, Regime, reported, with_published
from rlzoo.cli.common import CommonOptions, Outcome, named_columns, tell
from rlzoo.errors import UserError


@dataclass(frozen=True)
class Options(CommonOptions):
    """Show what other people's runs of real models found, or add one of your own from its log.

    Example: rlzoo large-runs train.log --model Qwen3-30B-A3B --spec gspo+tis --regime async
    """

    log: Positional[Path | None] = None
    """The log of one run, to add."""
    regime: Regime | None = None
    """How the run was trained. By default, as its log shows. Without a log, list only this regime."""
    model: str = ""
    """The name of the model that it trained."""
    spec: str = ""
    """Its algorithm, as the zoo writes it."""
    method: str = ""
    """Your name for its algorithm, if the zoo has none like it."""
    replay: bool = False
    """It had routing replay."""
    title: str = "My runs"
    """The name of your group of runs, which share a file."""
    url: str = ""
    """Where others can read about them."""
    out: Path = Path("leaderboard")
    """The folder whose large-runs/ holds your runs."""
    column: tuple[str, ...] = ()
    """Keys of the log that rlzoo does not know, as for diagnose."""


def run(options: Options) -> Outcome:
    if options.log:
        tell([f"Written: {_add(options, options.log)}"])
    elif options.model or options.spec or options.method or options.replay or options.url or options.column:
        raise UserError("Those flags describe a run to add. Name its log too, as in: rlzoo large-runs train.log")
    regimes = [options.regime] if options.regime else list(CONDITION)
    rows = [each for each in reported(with_published(options.out)) if each.setup.regime in regimes]
    rows = [each for each in rows if each.source.title == options.title] if options.log else rows

    def show() -> None:
        from rlzoo.board.cells import large_run_rows
        from rlzoo.cli.show.tables import print_cells

        for regime in regimes:
            if own := [each for each in rows if each.setup.regime == regime]:
                print_cells(f"{regime}, for which our condition {CONDITION[regime]} stands", large_run_rows(own))
        print("rlzoo ran none of these, and they count in no rank. --json gives each one's source and settings.")

    return Outcome([each.as_dict() for each in rows], show)


def _add(options: Options, log: Path) -> Path:
    from rlzoo.api.own_large_runs import add_run, outcome, regime_shown
    from rlzoo.diagnosis.logs.diagnosing import diagnoses
    from rlzoo.objective.spec import algorithm

    if not options.model or not (options.spec or options.method):
        raise UserError("Say what the run was, with --model, and with --spec or --method.")
    if options.url and not options.url.startswith(("http://", "https://")):
        raise UserError(f"--url must begin with https:// or http://, and {options.url!r} does not.")
    found, *others = diagnoses(log, named_columns(options.column))
    if others:
        raise UserError(f"{log} holds {len(others) + 1} runs. Add them one at a time, each from its own log.")
    spec = algorithm(options.spec).name.lower() if options.spec else None
    result = outcome(found, options.method or options.spec, spec, options.replay)
    regime = options.regime or regime_shown(found)
    return add_run(result, regime, options.model, options.title, options.url, options.out)
