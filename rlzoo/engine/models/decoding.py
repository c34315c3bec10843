"""The batched decoding loop of every model that runs in PyTorch."""

from typing import Protocol

import torch
from torch import Tensor

from rlzoo.engine.models.precision import round_to, wide
from rlzoo.engine.models.rollout import Request, Rollout, pad_right
from rlzoo.seeding import uniforms

# Dropping finished rows copies the cache, so it waits until this share of them has finished.
_DROP_SHARE = 0.2


class Decoder(Protocol):
    def feed(self, ids: Tensor, positions: Tensor, visible: Tensor) -> tuple[Tensor, Tensor | None]:
        """Add [seq, new] tokens to the cache; `visible` is false on its padding, as [seq, cached + new].

        Returns the last position's logits, and routes as [seq, new, layer, k].
        """

    def select(self, rows: Tensor) -> None:
        """Keep these rows of the cache, repeated where they repeat."""


def decode(
    decoder: Decoder, activations: str, request: Request, given: Rollout | None, device: torch.device
) -> Rollout:
    group, limit = request.group_size, request.max_tokens
    prompts = pad_right(request.prompts).to(device)
    prompt_lengths = torch.tensor([len(prompt) for prompt in request.prompts], device=device)
    width = prompts.shape[1]
    # Padded on the left, so that every prompt ends in the last column.
    positions = torch.arange(width, device=device) - (width - prompt_lengths[:, None])
    visible = positions >= 0
    logits, prompt_routes = decoder.feed(prompts.gather(1, positions.clamp(min=0)), positions.clamp(min=0), visible)

    owners = torch.arange(len(prompts), device=device).repeat_interleave(group)
    decoder.select(owners)
    logits, visible, starts, count = logits[owners], visible[owners], prompt_lengths[owners], len(owners)
    ids = torch.nn.functional.pad(prompts[owners], (0, limit))
    routes = None
    if prompt_routes is not None:
        routes = prompt_routes.new_zeros(count, width + limit, *prompt_routes.shape[2:])
        routes[:, :width][torch.arange(width, device=device) < starts[:, None]] = prompt_routes[owners][visible]
    top = min(request.top_logprobs, logits.shape[1])
    logp, top_logp = torch.zeros(count, limit, device=device), torch.zeros(count, limit, top, device=device)
    top_ids, lengths, responses = top_logp.long(), torch.zeros_like(starts), logp.long()
    most_kept = min(request.top_k, logits.shape[1])
    kept_ids = torch.zeros(count, limit, most_kept, dtype=torch.int32, device=device)
    response_routes = None if routes is None else routes.new_zeros(count, limit, *routes.shape[2:])
    draws = torch.from_numpy(uniforms(request.seeds, limit)).to(device)
    stop_ids = torch.tensor(list(request.stop_ids), dtype=torch.long, device=device)

    # Finished rows run on until they are dropped. What they write is cleared afterwards.
    rows, going = torch.arange(count, device=device), torch.ones(count, dtype=torch.bool, device=device)
    for t in range(limit):
        logits = round_to(logits.float(), wide(activations))
        all_logp = (logits if request.temperature == 1 else logits / request.temperature).log_softmax(-1)
        if most_kept:
            all_logp, kept_ids[rows, t] = _truncated(all_logp, most_kept, request.top_p)
        tokens = _sample(all_logp, draws[rows, t]) if given is None else given.tokens[rows, t]
        responses[rows, t], logp[rows, t] = tokens, all_logp.gather(1, tokens[:, None])[:, 0]
        lengths.index_add_(0, rows, going.long())
        if top:
            top_logp[rows, t], top_ids[rows, t] = all_logp.topk(top)
        going = going & (~torch.isin(tokens, stop_ids) if given is None else given.lengths[rows] > t + 1)
        remaining = int(going.sum())
        if remaining == 0 or t + 1 == limit:
            break
        if remaining <= (1 - _DROP_SHARE) * len(rows):
            kept = going.nonzero()[:, 0]
            decoder.select(kept)
            rows, tokens, visible, going = rows[kept], tokens[kept], visible[kept], going[kept]
        visible = torch.nn.functional.pad(visible, (0, 1), value=True)
        logits, step_routes = decoder.feed(tokens[:, None], (starts[rows] + t)[:, None], visible)
        if response_routes is not None and step_routes is not None:
            response_routes[rows, t] = step_routes[:, 0]

    steps = torch.arange(limit, device=device)
    for written in (responses, logp, top_ids, top_logp, kept_ids):
        written[steps >= lengths[:, None]] = 0
    ids.scatter_(1, starts[:, None] + steps, responses)
    if routes is not None and response_routes is not None:
        response_routes[steps >= lengths[:, None] - 1] = 0
        routes[torch.arange(count, device=device)[:, None], starts[:, None] + steps] = response_routes
    truncated = ~torch.isin(ids.gather(1, (starts + lengths - 1)[:, None])[:, 0], stop_ids)
    reported = (top_ids if top else None, top_logp if top else None, kept_ids if most_kept else None)
    return Rollout(ids, starts, lengths, truncated, logp, routes, *reported)


def _truncated(logp: Tensor, top_k: int, top_p: float) -> tuple[Tensor, Tensor]:
    """The log-probs that are left, and their ids. Top-k comes first, as in vLLM."""
    values, ids = logp.topk(top_k)
    shares = values.softmax(-1)
    cut = (shares.cumsum(-1) - shares >= top_p) & (top_p < 1)
    left = values.masked_fill(cut, -torch.inf).log_softmax(-1)
    return torch.full_like(logp, -torch.inf).scatter(1, ids, left), ids.masked_fill(cut, -1).int()


def _sample(logp: Tensor, draws: Tensor) -> Tensor:
    # In float32, the sum over a large vocabulary would swallow its unlikely tokens.
    cumulative = logp.exp().cumsum(-1, dtype=torch.float64)
    tokens = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:], right=True)
    return tokens[:, 0].clamp(max=logp.shape[1] - 1)
