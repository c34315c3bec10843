"""TRL's `GRPOTrainer`, with a zoo algorithm's advantages and loss in place of its own."""

import inspect
from collections import Counter
from dataclasses import replace
from os import PathLike
from typing import Any

import torch
from torch import Tensor
from trl import GRPOConfig, GRPOTrainer

from rlzoo.integrations.hosting import refuse
from rlzoo.integrations.limits import unmet
from rlzoo.integrations.step_advantages import step_advantages
from rlzoo.integrations.trl.batches import (
    OLD,
    SAMPLER,
    TOP_IDS,
    TOP_LOGP,
    Inputs,
    WithLikeliest,
    both_sides,
    forward,
    gathered,
    log,
    loss_mask,
    score,
    widened,
)
from rlzoo.integrations.trl.memory import Memory
from rlzoo.integrations.trl.recipe import DEEPSPEED, HOST
from rlzoo.integrations.trl.sampling import GenerateRecord, VllmRecord
from rlzoo.integrations.trl.settings import NO_SAMPLER, hosted_config
from rlzoo.objective.algorithm import Algorithm
from rlzoo.objective.batch import Batch
from rlzoo.objective.discrepancy import discrepancy
from rlzoo.objective.spec import algorithm as parse_spec
from rlzoo.seeding import derive
from rlzoo.settings import flatten


class ZooTrainer(GRPOTrainer):
    """Takes `GRPOTrainer`'s arguments, and `algorithm`: a spec such as "gspo+tis", a file, or an `Algorithm`."""

    def __init__(
        self,
        model: Any,
        reward_funcs: Any = None,
        args: GRPOConfig | None = None,
        *others: Any,
        algorithm: str | PathLike[str] | Algorithm = "grpo",
        **named: Any,
    ) -> None:
        self.algorithm = algorithm if isinstance(algorithm, Algorithm) else parse_spec(algorithm)
        given = inspect.signature(super().__init__).bind(model, reward_funcs, args, *others, **named).arguments
        args = hosted_config(self.algorithm, args or GRPOConfig(), given)
        super().__init__(model, reward_funcs, args, *others, **named)
        if self.is_deepspeed_enabled:
            refuse(self.algorithm, HOST, unmet(self.algorithm, DEEPSPEED))
        updates = args.steps_per_generation * args.num_iterations // args.gradient_accumulation_steps
        self._memory = Memory(self.algorithm, updates)
        self.add_callback(self._memory)

    def _generate_single_turn(self, *arguments: Any, **named: Any) -> Any:
        """TRL keeps only vLLM's log-probs. `generate` has a mismatch too, from its cache and its precision."""
        top = self.algorithm.needs_top_logprobs
        if not top if self.use_vllm else (self.generation_config.num_beams or 1) > 1:
            return super()._generate_single_turn(*arguments, **named)
        record = VllmRecord(top) if self.use_vllm else GenerateRecord(self.temperature, top)
        sampler = self.vllm_generation if self.use_vllm else self.accelerator.unwrap_model(self.model_wrapped)
        with record.attached(sampler):
            completions, _, sampling_mask = super()._generate_single_turn(*arguments, **named)
        self._likeliest = record.likeliest() if top else ()
        return completions, record.logps(completions), sampling_mask

    def _calculate_rewards(self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any) -> Tensor:
        by_function = super()._calculate_rewards(inputs, prompts, completions, completion_ids_list)
        rewards = (by_function * self.reward_weights.to(by_function.device)).nansum(1)
        ends = (*self.eos_token_ids, self._tokenizer.pad_token_id)
        shapes = torch.tensor([(len(ids), ids[-1] not in ends) for ids in completion_ids_list], device=rewards.device)
        lengths, truncated = self.accelerator.gather(shapes).T
        self._outcomes = rewards.masked_fill(by_function.isnan().all(1), torch.nan), lengths, truncated.bool()
        return by_function

    def _generate_and_score_completions(self, inputs: Any) -> Inputs:
        algorithm, out = self.algorithm, super()._generate_and_score_completions(inputs)
        if SAMPLER not in out and algorithm.reads_sampler:
            refuse(algorithm, HOST, [NO_SAMPLER])
        if algorithm.needs_top_logprobs:
            out[TOP_IDS], out[TOP_LOGP] = (each.to(self.accelerator.device) for each in self._likeliest)
        rewards, lengths, truncated = self._outcomes
        trained = self.accelerator.gather(loss_mask(out).sum(1)) if "tool_mask" in out else lengths
        size = self.num_generations if self.model.training else self.num_generations_eval
        groups = [row // size for row in range(len(rewards))]
        limit = self.max_completion_length or int(lengths.max())
        advantages = step_advantages(algorithm, HOST, rewards, groups, lengths, limit, trained)
        out["advantages"] = advantages[self._own_rows(len(out["advantages"]))]
        shown = self._logs["advantages"]
        for back, value in zip(range(1, len(shown) + 1), reversed(advantages.tolist()), strict=False):
            shown[-back] = value
        if OLD not in out and (algorithm.prepares or algorithm.scales_rate or algorithm.remembers):
            out[OLD] = score(self, out)[0]
        if algorithm.remembers and self.model.training:
            self._note_rollout(out, rewards.view(-1, size), lengths, truncated)
        if not (kept := algorithm.keep_responses(truncated)).all():
            out["tool_mask"] = loss_mask(out).long() * kept[self._own_rows(len(out["advantages"])), None]
            out["num_items_in_batch"] = self.accelerator.gather(out["tool_mask"].sum()).sum()
        return out

    def _own_rows(self, count: int) -> slice:
        return slice(self.accelerator.process_index * count, (self.accelerator.process_index + 1) * count)

    def _note_rollout(self, out: Inputs, rewards: Tensor, lengths: Tensor, truncated: Tensor) -> None:
        flat = (rewards == rewards[:, :1]).all(1)
        named = {"reward": rewards, "length": lengths, "truncated": truncated, "flat_groups": flat}
        self._memory.note({name: float(values.float().nanmean()) for name, values in named.items()})
        if SAMPLER in out:
            self._memory.note(discrepancy(*both_sides(self, out)))

    def _whole_update(self, parts: list[Inputs]) -> Batch:
        """All the micro-batches of all ranks, prepared. What would carry a gradient is a stand-in without one."""
        algorithm, mask = self.algorithm, gathered(self, [loss_mask(part) for part in parts]).bool()

        def column(key: str, otherwise: Any) -> Any:
            return gathered(self, [part[key] for part in parts]) if key in parts[0] else otherwise

        logp = old = column(OLD, torch.zeros_like(mask, dtype=torch.float32))
        entropy = torch.zeros_like(old)
        if algorithm.reads_whole_logp or (algorithm.needs_entropy and (algorithm.prepares or algorithm.scales_rate)):
            logp, entropy = (gathered(self, each) for each in zip(*(score(self, part) for part in parts), strict=True))
        whole = Batch(
            logp=logp,
            old_logp=old,
            rollout_logp=_as_in_trl(column(SAMPLER, old), old),
            mask=mask,
            advantages=self.accelerator.gather(torch.cat([part["advantages"] for part in parts])),
            ref_logp=column("ref_per_token_logps", None),
            max_length=self.max_completion_length,
            entropy=entropy if algorithm.needs_entropy else None,
            state=self._memory.state(self.state),
            step=self._memory.step(self.state),
        )
        return algorithm.prepare(whole, derive(self.args.seed, "update", self.state.global_step))

    def _compute_loss(self, model: Any, inputs: Inputs) -> Tensor:
        training, ranks = self.model.training, self.accelerator.num_processes
        count = self.current_gradient_accumulation_steps if training else 1
        place = self._step % self.args.gradient_accumulation_steps if training else 0
        if place == 0:
            buffered = self._buffered_inputs
            parts = [buffered[(self._step + each) % len(buffered)] for each in range(count)] if training else [inputs]
            self._whole, self._sums = self._whole_update(parts), Counter[str]()
        rows = len(inputs["advantages"])
        start = self._own_rows(rows * count).start + place * rows
        batch = self._whole[start : start + rows]
        batch, entropy = self._with_gradient(batch, model, inputs)
        out = self.algorithm.loss(batch)

        loss, tokens = out.loss, max(batch.counts.tokens, 1)
        if training and self.algorithm.objective.aggregation == "token-mean":
            # As TRL does, divide by the tokens of the generation's average update.
            loss = loss * tokens / (inputs["num_items_in_batch"].clamp(min=1) * count / self.args.steps_per_generation)
        mean_entropy = float(entropy.detach()[batch.mask].sum()) / tokens
        shares = {**out.metrics, "unscored_fraction": out.unscored / tokens}
        self._sums.update({**shares, "loss": loss.item(), "entropy": mean_entropy})
        if place == count - 1:
            self._end_update()
        # The ranks' gradients are averaged.
        return loss * ranks

    def _with_gradient(self, batch: Batch, model: Any, inputs: Inputs) -> tuple[Batch, Tensor]:
        """The micro-batch with the learner's current log-probs, and its entropies."""
        width, likeliest = batch.mask.shape[1], WithLikeliest(model, inputs) if TOP_IDS in inputs else None
        logp, entropy, _ = forward(self, likeliest or model, inputs)
        logp, entropy, old = (widened(each, width) for each in (logp, entropy, inputs.get(OLD, logp)))
        batch = replace(
            batch,
            logp=logp,
            old_logp=old,
            rollout_logp=_as_in_trl(widened(inputs[SAMPLER], width), old) if SAMPLER in inputs else old,
            entropy=entropy if self.algorithm.needs_entropy else None,
            top_logp=widened(likeliest.top_logp, width) if likeliest else None,
            rollout_top_logp=widened(inputs[TOP_LOGP], width) if likeliest else None,
        )
        return batch, entropy

    def _end_update(self) -> None:
        sums = torch.tensor(list(self._sums.values()), device=self.accelerator.device)
        metrics = dict(zip(self._sums, self.accelerator.reduce(sums, "sum").tolist(), strict=True))
        if self.model.training:
            if self.algorithm.scales_rate or self.algorithm.remembers:
                metrics["rate_scale"] = self._memory.rate_scale = self.algorithm.rate_scale(self._whole)
            self._memory.note(metrics)
        state = flatten(dict(self._whole.state), "state/", "/")
        metrics |= {name: value for name, value in state.items() if isinstance(value, int | float)}
        log(self, {"entropy": metrics.pop("entropy")}, "")
        log(self, {name: value for name, value in metrics.items() if name != "loss"})

    def _get_grad_norm(self, *arguments: Any, **named: Any) -> Any:
        norm = super()._get_grad_norm(*arguments, **named)
        if self.algorithm.remembers:
            self._memory.note({"grad_norm": None if norm is None else float(norm)})
        return norm


def _as_in_trl(rollout: Tensor, old: Tensor) -> Tensor:
    """TRL trains uncorrected on a token for which vLLM returned None, and our gradients must equal its own."""
    return rollout.where(~rollout.isnan(), old)
