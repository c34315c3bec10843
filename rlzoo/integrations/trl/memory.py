"""An algorithm's state and its hold on the learning rate, within TRL's loop."""

from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any, cast

from transformers import TrainerCallback, TrainerState

from rlzoo.errors import UserError
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.parts import State

# The trainer's own state carries ours into each checkpoint, and back.
_KEY, _FORMAT = "rlzoo", 1


class Memory(TrainerCallback):
    def __init__(self, algorithm: Algorithm, updates_in_step: int) -> None:
        self._algorithm, self._updates_in_step = algorithm, updates_in_step
        self.rate_scale = 1.0
        self._rates: list[Any] = []
        self._line: dict[str, list[float]] = defaultdict(list)

    def step(self, trainer_state: TrainerState) -> int:
        """The rollout step, from 1."""
        return trainer_state.global_step // self._updates_in_step + 1

    def state(self, trainer_state: TrainerState) -> State:
        stored = _stored(trainer_state).get(_KEY, {"format": _FORMAT, "state": {}})
        if stored["format"] != _FORMAT:
            raise UserError(f"The checkpoint's rlzoo state has format {stored['format']}. Upgrade rlzoo.")
        return self._algorithm.initial_state() | stored["state"]

    def note(self, metrics: Mapping[str, float | None]) -> None:
        """`next_state` gets the mean of each over the rollout step."""
        for name, value in metrics.items():
            self._line[name] += [] if value is None else [value]

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **named: Any) -> None:
        optimizer = named["optimizer"]
        if self.rate_scale != 1:
            self._rates = [group["lr"] for group in optimizer.param_groups]
            for group in optimizer.param_groups:
                group["lr"] = group["lr"] * self.rate_scale

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **named: Any) -> None:
        # Some schedules work the next rate out from this one.
        for group, rate in zip(named["optimizer"].param_groups, self._rates, strict=False):
            group["lr"] = rate
        self._rates = []

    def on_step_end(self, args: Any, state: TrainerState, control: Any, **_: Any) -> None:
        if state.global_step % self._updates_in_step:
            return
        if self._algorithm.remembers:
            line = {name: fmean(values) if values else None for name, values in self._line.items()}
            line |= {"step": self.step(state) - 1, "updates": self._updates_in_step}
            following = self._algorithm.next_state(self.state(state), {"clip_fraction": 0.0} | line)
            _stored(state)[_KEY] = {"format": _FORMAT, "state": following}
        self._line.clear()


def _stored(state: TrainerState) -> dict[str, Any]:
    """transformers declares a list, and keeps a dict."""
    return cast(dict[str, Any], state.stateful_callbacks)
