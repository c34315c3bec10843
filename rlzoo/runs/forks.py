"""Starting a run from a checkpoint of another."""

from collections.abc import Sequence
from pathlib import Path

from rlzoo.errors import UserError
from rlzoo.files.tensors import CHECKPOINT, load_tensors, save_tensors
from rlzoo.runs.checkpoints import Checkpoint, link_shards
from rlzoo.runs.folder import RunFolder
from rlzoo.runs.own_suite import own_suite
from rlzoo.runs.record import Record
from rlzoo.runs.stored import METRICS, read_metrics, read_record, read_samples, read_tokens
from rlzoo.runs.suite import Suite, changed_suite, load_suite
from rlzoo.settings import differences


def fork_suite(fork: Checkpoint, source: str | None, changes: Sequence[str]) -> Suite:
    """By default the parent's. A fork from the parent's last step runs as many steps again."""
    parent = read_record(fork.run)
    suite = load_suite(source, changes) if source else own_suite(parent, changes, fork.run)
    typed = any(change.partition("=")[0].strip().lower() == "steps" for change in changes)
    return changed_suite(suite, [f"steps={2 * fork.step}"]) if fork.step >= suite.steps and not typed else suite


def require_forkable(fork: Checkpoint, record: Record, folder: Path) -> None:
    if record.settings.steps <= fork.step:
        raise UserError(f"The fork begins after step {fork.step}, so --steps must be larger than that.")
    if changed := differences(_carried(read_record(fork.run)), _carried(record)):
        raise UserError(f"A fork goes on with the weights of {fork.run}, so it cannot change {'; '.join(changed)}.")
    if not (folder / CHECKPOINT).exists():
        _require_past(fork)


def _require_past(fork: Checkpoint) -> None:
    """The files that a fork copies are checked in the parent's folder, which is where a fault must be mended."""
    read_samples(fork.run)
    read_tokens(fork.run)
    if (steps := len(read_metrics(fork.run, fork.step))) < fork.step:
        raise UserError(
            f"{fork.run / METRICS} is damaged: it has {steps} steps, and the fork needs its first {fork.step}. "
            "Restore the file, or fork from an earlier step."
        )


def _carried(record: Record) -> dict[str, object]:
    settings = record.settings
    return {
        "the start weights": record.hashes.weights[:16],
        "model.trainable": settings.model.trainable,
        "engine.learner": settings.engine.learner,
        "whether it runs on a cluster": settings.engine.on_cluster,
    }


def begin_fork(fork: Checkpoint, folder: RunFolder) -> None:
    """Weights and optimiser carry over. The algorithm's and the sampler's state do where that side is unchanged."""
    parent, record = read_record(fork.run), folder.record
    before, after = parent.settings, record.settings
    unchanged = {
        "algorithm": parent.algorithm.parts == record.algorithm.parts,
        "sampler": (before.sampler, before.engine.sampler) == (after.sampler, after.engine.sampler),
    }
    folder.update()
    folder.copy_steps(fork.run, fork.step)
    state = load_tensors(fork.folder / CHECKPOINT)
    link_shards(fork.folder, folder.path)
    carried = {key: value for key, value in state.items() if unchanged.get(key.partition("/")[0], True)}
    save_tensors(folder.path / CHECKPOINT, carried)
