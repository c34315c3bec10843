"""Where the zoo enters verl. Every name begins with `rlzoo:`, so none can stand in for one of verl's own."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import verl.utils.config
from verl.trainer.ppo import core_algos
from verl.workers.utils import losses

from rlzoo.integrations.verl.advantages import advantages, with_sessions
from rlzoo.integrations.verl.import_hook import wrap_on_import
from rlzoo.integrations.verl.loss import policy_loss, with_sampler
from rlzoo.integrations.verl.settings import PREFIX, check_job
from rlzoo.objective.sources import installed


class _WithSpecs(dict[str, Callable[..., Any]]):
    """One of verl's registries, which also knows every spec: there are too many to list."""

    def __init__(self, registry: dict[str, Callable[..., Any]], function: Callable[..., Any]) -> None:
        super().__init__(registry)
        self._function = function
        self.update({PREFIX + name: self[PREFIX + name] for name in installed()})

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or str(name).startswith(PREFIX)

    def __missing__(self, name: str) -> Callable[..., Any]:
        if name not in self:
            raise KeyError(name)
        return partial(self._function, name.removeprefix(PREFIX))


def _checking(start: Callable[..., None]) -> Callable[..., None]:
    @wraps(start)
    def checked(config: Any, *arguments: Any, **named: Any) -> None:
        check_job(config)
        start(config, *arguments, **named)

    return checked


def install() -> None:
    """verl's workers and its driver import these functions by name later on, and so get the wrapped ones."""
    losses.ppo_loss = with_sampler(losses.ppo_loss)
    verl.utils.config.validate_config = _checking(verl.utils.config.validate_config)
    # The fully asynchronous trainer validates nothing, but starts through `run_ppo` as every other does.
    wrap_on_import("verl.trainer.main_ppo", "run_ppo", _checking)
    wrap_on_import("verl.trainer.ppo.v1.utils", "compute_advantage_for_multi_trajectories", with_sessions)
    # Last, so that a failure above leaves no loss to choose.
    core_algos.ADV_ESTIMATOR_REGISTRY = _WithSpecs(core_algos.ADV_ESTIMATOR_REGISTRY, advantages)
    core_algos.POLICY_LOSS_REGISTRY = _WithSpecs(core_algos.POLICY_LOSS_REGISTRY, policy_loss)
