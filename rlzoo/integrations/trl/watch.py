"""rlzoo's measurements and its early warning, for any `GRPOTrainer`."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerControl, TrainerState
from trl import GRPOTrainer

from rlzoo.errors import UserError
from rlzoo.files.dumps import write_dump
from rlzoo.integrations.trl.batches import SAMPLER, Inputs, both_sides, log
from rlzoo.objective.discrepancy import discrepancy
from rlzoo.runs.early_warning import Detector

SIGNALS = {
    "reward": "reward",
    "entropy": "entropy",
    "grad_norm": "grad_norm",
    "length": "completions/mean_length",
    "mismatch": "rlzoo/mismatch",
    "k3_kl": "rlzoo/k3_kl",
}
logger = logging.getLogger("rlzoo")


class Watch(TrainerCallback):
    """`trainer.add_callback(Watch(trainer))` logs the mismatch of each generation, and warns of a coming collapse.

    With `stop`, a warning saves a checkpoint and ends the run. `dump` is a .safetensors file for `rlzoo inspect`,
    which each generation replaces.
    """

    def __init__(self, trainer: GRPOTrainer, stop: bool = False, dump: str | Path | None = None) -> None:
        if dump is not None and Path(dump).suffix != ".safetensors":
            raise UserError(f"The dump's name must end in .safetensors, as in {Path(dump).stem}.safetensors.")
        self._trainer, self._stop, self._dump = trainer, stop, dump
        self._detector, self._non_finite = Detector(), set[str]()
        self.warnings: list[str] = []
        # No callback is shown a batch, and by the time of the next one the weights have moved.
        generate = trainer._generate_and_score_completions
        trainer._generate_and_score_completions = lambda inputs: self._measured(generate(inputs))

    def _measured(self, inputs: Inputs) -> Inputs:
        trainer = self._trainer
        if SAMPLER not in inputs and self._dump:
            raise UserError("A dump needs the sampler's log-probs. Sample with vLLM, or train with ZooTrainer.")
        if SAMPLER in inputs and trainer.model.training:
            old, rollout, mask = both_sides(trainer, inputs)
            log(trainer, {"unscored_tokens": 0} | discrepancy(old, rollout, mask))
            if self._dump and trainer.is_world_process_zero():
                write_dump(self._dump, old, rollout, mask)
        return inputs

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        """A resumed run is judged against its whole past, and is not stopped again by the warning that ended it."""
        self._detector, self._non_finite = Detector(), set()
        for line in state.log_history:
            self._news(line["step"], line)

    def on_log(self, args: Any, state: TrainerState, control: TrainerControl, logs: Any = None, **_: Any) -> None:
        # Every rank has the same figures, so all of them stop together.
        for news in self._news(state.global_step, logs or {}):
            self.warnings.append(f"Step {state.global_step}: {news}.")
            if state.is_world_process_zero:
                action = "Saving and stopping." if self._stop else "`rlzoo diagnose` on the log says more."
                logger.warning("rlzoo: %s %s", self.warnings[-1], action)
            if self._stop:
                control.should_save = control.should_training_stop = True

    def _news(self, step: float, line: Mapping[str, Any]) -> list[str]:
        """The alarms that were silent until this line."""
        if not (values := {signal: line[key] for signal, key in SIGNALS.items() if line.get(key) is not None}):
            return []
        alarm = self._detector.add(step, values | {"updates": 1})  # TRL counts updates as its steps
        broken = [signal for signal, value in values.items() if not math.isfinite(value)]
        news = [f"{signal} is {values[signal]}" for signal in broken if signal not in self._non_finite]
        self._non_finite = set(broken)
        return [str(alarm), *news] if alarm else news
