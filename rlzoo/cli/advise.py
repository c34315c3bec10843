from dataclasses import dataclass, replace
from pathlib import Path

from tyro.conf import Positional

from rlzoo.board.advice import recommend
from rlzoo.board.setup import Sampler, Setup
from rlzoo.cli.common import CommonOptions, Outcome, named_columns, require_at_least
from rlzoo.errors import UserError

_DUMPS = (".safetensors", ".npz", ".pt")


@dataclass(frozen=True)
class Options(CommonOptions):
    """Name one algorithm for your run, with the evidence for it and the settings to paste. Every flag is optional.

    Example: rlzoo advise --sampler fp8 --lag 2 --tokens 8192 --trainer verl
    """

    file: Positional[Path | None] = None
    """A log, a run folder or a dump of log-probs. It fills in what it shows, and a flag overrides it."""
    sampler: Sampler | None = None
    """The number format of your inference engine."""
    lag: int | None = None
    """How many steps behind the learner the sampler's weights are. 0 is synchronous."""
    updates: int | None = None
    """Optimiser updates on each rollout."""
    tokens: int | None = None
    """The length of a typical response."""
    trainer: str | None = None
    """Such as verl, trl, slime or skyrl. Only what it can run is advised, with its own settings."""
    moe: bool = False
    """Your model is a mixture of experts, so the lines to paste turn on routing replay too."""
    keep_grpo: bool = False
    """In place of the best algorithm, name the smallest change to GRPO that gets most of the gain, or comes nearest."""
    column: tuple[str, ...] = ()
    """Keys of the log that rlzoo does not know, as for diagnose."""


def run(options: Options) -> Outcome:
    require_at_least(0, lag=options.lag)
    require_at_least(1, updates=options.updates, tokens=options.tokens)
    flags = {name: getattr(options, name) for name in ("sampler", "lag", "updates", "tokens", "trainer")}
    setup = replace(_shown(options), **{name: value for name, value in flags.items() if value is not None})
    trainer = setup.trainer and setup.trainer.lower()
    advice = recommend(replace(setup, trainer=trainer, moe=options.moe, keep_grpo=options.keep_grpo))

    def show() -> None:
        from rlzoo.cli.show.advice import print_advice

        print_advice(advice)

    return Outcome(advice.as_dict(), show)


def _shown(options: Options) -> Setup:
    if options.file is None:
        if options.column:
            raise UserError("--column names the keys of a log. Name the log too, as in: rlzoo advise train.log")
        return Setup()
    if options.file.suffix.lower() in _DUMPS:
        from rlzoo.diagnosis.inspection import dumped_setup, inspect_dump

        return dumped_setup(inspect_dump(options.file))
    from rlzoo.diagnosis.logs.diagnosing import diagnoses

    *earlier, last = diagnoses(options.file, named_columns(options.column))
    several = f"{options.file} holds {len(earlier) + 1} runs, and only the last was read: {last.history.name}."
    return replace(last.setup, doubts=(*[several] * bool(earlier), *last.setup.doubts))
