"""A policy small enough to enumerate: four tokens, up to three in a response, and a row of logits for each prefix."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import torch
from torch import Tensor

from rlzoo.objective.batch import Batch
from rlzoo.objective.samples import normal

VOCABULARY, LONGEST, STOP = 4, 3, 0
PREFIXES = [prefix for size in range(LONGEST) for prefix in product(range(1, VOCABULARY), repeat=size)]
RESPONSES = [
    (*prefix, token)
    for prefix in PREFIXES
    for token in range(VOCABULARY)
    if token == STOP or len(prefix) == LONGEST - 1
]
LENGTHS = torch.tensor([len(response) for response in RESPONSES])
REWARDS = torch.tensor([sum(response) % 3 == 1 for response in RESPONSES]).double()
TRUNCATED = torch.tensor([response[-1] != STOP for response in RESPONSES])
MASK = torch.arange(LONGEST) < LENGTHS[:, None]
TOKENS = torch.tensor([[*response, STOP, STOP][:LONGEST] for response in RESPONSES])
STATES = torch.tensor(
    [[PREFIXES.index(each[:t]) if t < len(each) else 0 for t in range(LONGEST)] for each in RESPONSES]
)


def _table(name: str) -> Tensor:
    return normal((len(PREFIXES), VOCABULARY), "audit", name).double()


def _token_logp(logits: Tensor) -> Tensor:
    return logits.log_softmax(-1)[STATES, TOKENS].where(MASK, 0)


def _reward_gradient(logits: Tensor) -> Tensor:
    logits = logits.clone().requires_grad_()
    return torch.autograd.grad(_token_logp(logits).sum(1).exp() @ REWARDS, logits)[0]


@dataclass(frozen=True)
class World:
    mismatch: float
    """The size of the sampler's error in each logit. The error is fixed, as rounding is for given weights."""
    staleness: float
    """How far the logits have moved up the true gradient since the rollout, as a root mean square."""

    @cached_property
    def old(self) -> Tensor:
        return _table("policy")

    @cached_property
    def sampler(self) -> Tensor:
        return self.old + self.mismatch * _table("error")

    @cached_property
    def current(self) -> Tensor:
        uphill = _reward_gradient(self.old)
        return self.old + self.staleness * uphill / uphill.square().mean().sqrt()

    @cached_property
    def chances(self) -> Tensor:
        """The sampler's probability of each response."""
        return _token_logp(self.sampler).sum(1).exp()

    @property
    def true_gradient(self) -> Tensor:
        """Of the current policy's expected reward."""
        return _reward_gradient(self.current).flatten()

    def batch(self, responses: Tensor, mask: Tensor, advantages: Tensor, top_k: int) -> tuple[Batch, Tensor]:
        """The batch, and the copy of the logits at each of its tokens, from which its gradient comes."""
        logits = self.current[STATES[responses]].requires_grad_()
        logp, old_logp = logits.log_softmax(-1), _token_logp(self.old)[responses]
        top = self.sampler.log_softmax(-1)[STATES[responses]].topk(min(top_k, VOCABULARY) or 1)
        fields = {"ref_logp": old_logp, "top_logp": logp.gather(2, top.indices), "rollout_top_logp": top.values}
        sampled, rollout_logp = logp.gather(2, TOKENS[responses, :, None])[..., 0], _token_logp(self.sampler)[responses]
        fields["entropy"] = -(logp.exp() * logp).sum(-1)
        return Batch(sampled, old_logp, rollout_logp, mask, advantages, max_length=LONGEST, **fields), logits  # type: ignore[arg-type]


def by_parameter(responses: Tensor, token_gradients: Tensor) -> Tensor:
    """[row, tok, token] to [row, parameter]."""
    table = torch.zeros(len(responses), len(PREFIXES), VOCABULARY, dtype=torch.float64)
    return table.scatter_add_(1, STATES[responses, :, None].expand_as(token_gradients), token_gradients).flatten(1)
