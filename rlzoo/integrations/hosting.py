"""What the integrations share: refusing what a trainer cannot honour, and its tensors in our form."""

from collections.abc import Iterable
from functools import cache

from torch import Tensor

from rlzoo.errors import UserError
from rlzoo.integrations.limits import Host
from rlzoo.objective import needs
from rlzoo.objective.advantages import Advantage
from rlzoo.objective.algorithm import Algorithm, Loss
from rlzoo.objective.spec import algorithm as parse_spec

# Hosts name the spec at every micro-batch.
load = cache(parse_spec)


def refuse(algorithm: Algorithm, host: Host, reasons: Iterable[str]) -> None:
    if listed := list(reasons):
        raise UserError(f"{algorithm.name} cannot run in {host}, as of {host.version}: {'; '.join(listed)}.")


@cache
def other_advantages(algorithm: Algorithm, host: Host, theirs: Advantage | None, settings: str) -> tuple[str, ...]:
    """For a host that works out the advantages itself. `settings` says how it chooses them."""
    own = algorithm.objective.advantage
    if not needs.has_plain_advantages(algorithm, own):
        reason = f"it shapes rewards or advantages in its own way, and {host} works those out itself"
        return (f"{reason} (for DAPO, add factor=0 to the spec)",)
    other = f", or add advantage={theirs} to the spec" if theirs else ""
    return (f"its advantages are {own!r}, but those of {host} differ (set {settings}{other})",) * (own != theirs)


@cache
def lone_responses(algorithm: Algorithm, group_size: int | None, setting: str) -> tuple[str, ...]:
    if group_size != 1 or not needs.needs_groups(algorithm):
        return ()
    return (f"a group of one response has no advantage, so nothing would be learnt (set {setting} to 2 or more)",)


def logged(out: Loss, update_tokens: int) -> dict[str, float]:
    """A loss's metrics, as shares of `update_tokens` like its own. Every micro-batch gives the same names."""
    metrics = out.metrics | {"unscored_fraction": out.unscored / max(update_tokens, 1)}
    return {f"rlzoo/{name}": value for name, value in metrics.items()}


def response_advantages(algorithm: Algorithm, host: Host, advantages: Tensor, mask: Tensor) -> Tensor:
    """[seq, tok] to [seq]."""
    first = advantages.gather(1, mask.int().argmax(1, keepdim=True))
    if ((advantages - first).abs() > 1e-5 * first.abs())[mask].any():
        reason = "it takes one advantage for each response, but these vary by token, as GAE or a token's KL makes them"
        refuse(algorithm, host, [reason])
    return first[:, 0].where(mask.any(1), 0)
