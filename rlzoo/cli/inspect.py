from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from rlzoo.cli.common import CommonOptions, Outcome
from rlzoo.errors import UserError


@dataclass(frozen=True)
class Options(CommonOptions):
    """Show your trainer's mismatch, and what each correction would do to it, from one batch of log-probs.

    Example: rlzoo inspect batch.safetensors --corrections tis:is_high=3 geo-mis+tis
    """

    dump: Positional[Path | None] = None
    """A .safetensors, .npz or .pt file with old_logp, rollout_logp and mask, or verl's or TRL's names for them.
    Or the folder of one of rlzoo's own runs."""
    corrections: tuple[str, ...] = ()
    """Specs or files to try beside the usual ones. Objectives are welcome too."""


def run(options: Options) -> Outcome:
    if options.dump is None:
        raise UserError("Name a dump, as in: rlzoo inspect batch.safetensors. docs/logs.md shows how to write one.")
    from rlzoo.diagnosis.inspection import inspect_dump

    result = inspect_dump(options.dump, options.corrections)

    def show() -> None:
        from rlzoo.cli.show.inspection import print_inspection

        print_inspection(result)

    return Outcome(result, show)
