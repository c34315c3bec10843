"""What each correction would do to one batch of another trainer's log-probs."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlzoo.board.advice import pointer
from rlzoo.board.setup import Opening, Setup
from rlzoo.diagnosis.dump_placeholders import without_placeholders
from rlzoo.diagnosis.false_mismatch import false_mismatch
from rlzoo.diagnosis.pooling import Pool, probability_bins
from rlzoo.diagnosis.token_weights import Weigh, of_corrections, of_gradient
from rlzoo.errors import UserError
from rlzoo.files.dumps import Dump, memory_errors, read_dump
from rlzoo.objective.batch import Batch
from rlzoo.objective.discrepancy import BIN_EDGES
from rlzoo.runs.stored import DUMP, RECORD, read_tokens

USUAL = ("tis", "tis:is_high=5", "tis:is_level=sequence", "cis", "icepop", "kpop", "mis", "geo-mis", "veto")
KEPT = 0.9
"""Where a usual bound keeps a smaller share of the tokens, one that keeps this share is tried too."""
_POSITION_BINS = 6
_SUMS = ("masked_fraction", "square", "mean_weight", "mean_weight_positive", "mean_weight_negative")
Bins = dict[tuple[float, float], Pool]


def inspect_dump(path: Path, corrections: Sequence[str] = ()) -> dict[str, Any]:
    """What `rlzoo inspect --json` prints. `corrections` are specs to try beside the usual ones."""
    with memory_errors(path):
        result = _inspect(path, corrections)
    return result | {"advice": None if "shift" in result["faults"] else pointer(dumped_setup(result))}


def dumped_setup(result: Mapping[str, Any]) -> Setup:
    """What the result of `inspect_dump` shows of its run."""
    faults = {each["about"]: each["message"] for each in result["warnings"] if each["about"] in result["faults"]}
    if "shift" in faults:
        raise UserError(f"No algorithm will mend {result['file']}. {faults['shift']}")
    has_lengths = faults.keys().isdisjoint(("packed", "sample"))
    return Setup(
        tokens=round(result["tokens"] / result["responses"]) if has_lengths else None,
        opening=Opening("k3_kl", result["discrepancy"]["k3_kl"], "k3") if "identical" not in faults else None,
        doubts=tuple(faults.values()),
    )


def _read(path: Path) -> tuple[Dump, dict[str, str]]:
    """A dump, or the last step of one of our own runs; and its faults."""
    if not path.is_dir():
        return without_placeholders(path, read_dump(path))
    if (path / DUMP).exists():
        return _read(path / DUMP)
    if not (samples := read_tokens(path)):
        why = "has made no step yet" if (path / RECORD).exists() else f"has no {RECORD}, so it is not one run's folder"
        raise UserError(f"{path} {why}. Name a dump, or a folder such as runs/first/routing/tis/seed-0.")
    old, rollout = (torch.tensor(samples[-1][side]) for side in ("learner", "sampler"))
    ones, keys = torch.ones(len(old), dtype=torch.long), {"old_logp": "learner", "rollout_logp": "sampler"}
    told = "This run kept only a sample of single tokens, so every figure for a sequence is really one for a token."
    return Dump(old, rollout, ones.bool(), ones, keys), {"sample": told}


def _inspect(path: Path, corrections: Sequence[str]) -> dict[str, Any]:
    dump, faults = _read(path)
    faults |= {} if "sample" in faults else false_mismatch(dump)
    whole, by_probability, by_position = _pools(dump)
    measures = whole.measures()
    if whole.responses == 1:
        faults["packed"] = (
            "The dump has a single row, which is read as one response. If it packs several, every figure for a "
            "sequence is wrong: save cu_seqlens or segment_ids beside it."
        )
    effects = _effects(dump, USUAL, of_corrections) | _effects(dump, corrections, of_gradient)
    fitted = {name: spec for name, spec in _fitted_bounds(dump) if effects[name]["masked_fraction"] > 1 - KEPT}
    harms = {spec: text for spec, effect in effects.items() if (text := _harm(spec, effect, fitted.get(spec)))}
    # Shifted log-probs spoil every figure, and no bound should be widened to let them through.
    warnings = faults if "shift" in faults else faults | harms
    return {
        "file": str(path),
        "keys": dict(dump.keys),
        "responses": whole.responses,
        "tokens": whole.tokens,
        "faults": list(faults),
        "mismatch": measures["mismatch"],
        "discrepancy": measures,
        "by_probability": list(_summaries(by_probability)),
        "by_position": list(_summaries(by_position)),
        "corrections": effects | _effects(dump, list(fitted.values()), of_corrections),
        "warnings": [{"about": about, "message": message} for about, message in warnings.items()],
    }


def _batches(dump: Dump) -> Iterator[Batch]:
    for old, rollout, mask in dump.blocks():
        yield Batch(old, old, rollout, mask, torch.zeros(len(mask)), screened=True).cleaned()


def _effects(dump: Dump, specs: Sequence[str], weigher: Callable[[str], Weigh]) -> dict[str, dict[str, float]]:
    """Where the sign of the advantage matters, half of the tokens are taken to have each."""
    weighers = {spec: weigher(spec) for spec in specs}
    sums = {spec: np.zeros(len(_SUMS)) for spec in weighers}
    for batch in _batches(dump) if specs else ():
        for spec, weigh in weighers.items():
            weights = weigh(batch)
            parts = (weights == 0, weights.square(), weights, weights[:1], weights[-1:])
            sums[spec] += [float(each.sum()) / len(each) for each in parts]
    effects = {}
    for spec, each in sums.items():
        means = dict(zip(_SUMS, (each / int(dump.mask.count_nonzero())).tolist(), strict=True))
        size = means["mean_weight"] ** 2 / (means.pop("square") or 1)
        effects[spec] = means | {"effective_sample_size": size}
    return effects


def _fitted_bounds(dump: Dump) -> Iterator[tuple[str, str]]:
    """For each correction that masks by a bound, the spec whose bound just keeps `KEPT` of the tokens."""
    precision = torch.promote_types(dump.old_logp.dtype, torch.float32)
    each_token = torch.empty(int(dump.mask.count_nonzero()), dtype=precision).numpy()

    def bound(log_ratios: Callable[[Batch], Tensor]) -> float:
        end = 0
        for batch in _batches(dump):
            values = log_ratios(batch).expand_as(batch.mask)[batch.mask]
            each_token[end : (end := end + len(values))] = values.numpy()
        log_bound = np.clip(float(np.quantile(each_token, KEPT, method="higher", overwrite_input=True)), 1e-6, 20)
        unit = 10.0 ** (math.floor(math.log10(excess := math.expm1(log_bound))) - 1)
        return 1 + (math.floor(excess / unit) + 1) * unit

    def band(log_ratios: Callable[[Batch], Tensor], low: str, high: str) -> str:
        top = bound(lambda batch: log_ratios(batch).abs())
        digits = 2 - math.floor(math.log10(min(top - 1, 1 / top)))
        return f"{low}={math.floor(10**digits / top) / 10**digits:.10g},{high}={top:.10g}"

    yield "icepop", f"icepop:{band(lambda batch: batch.log_rho, 'is_low', 'is_high')}"
    yield "mis", f"mis:is_high={bound(lambda batch: batch.response_sum(batch.log_rho)):.10g}"
    yield "geo-mis", f"geo-mis:{band(lambda batch: batch.response_mean(batch.log_rho), 'geo_low', 'geo_high')}"


def _harm(spec: str, effect: dict[str, float], fitted: str | None) -> str | None:
    masked, size, mean = effect["masked_fraction"], effect["effective_sample_size"], effect["mean_weight"]
    if masked > 0.5:
        fix = f"{fitted} keeps at least {KEPT:.0%}" if fitted else "Widen its bounds"
        return f"{spec} would reject {'nearly everything' if masked > 0.8 else 'most tokens'}: {masked:.0%}. {fix}."
    if size < 0.1:
        return f"{spec} would rest on a few responses: its effective sample size is {size:.2g}. Weight by token."
    if mean < 0.1:
        return f"{spec} would all but stop training: its mean weight is {mean:.2g}. Weight by token."
    return None


def _pools(dump: Dump) -> tuple[Pool, Bins, Bins]:
    """All tokens, then by probability, then by position, which counts a response's own tokens from 1."""
    longest = max(int(block.mask.sum(1).max()) for block in dump.blocks())
    width = math.ceil(longest / _POSITION_BINS)
    whole, by_probability = Pool(), {edges: Pool() for edges in pairwise(BIN_EDGES)}
    by_position: Bins = {(low, min(low + width - 1, longest)): Pool() for low in range(1, longest + 1, width)}
    for block in dump.blocks():
        whole.add(block)
        places = probability_bins(block.old_logp), (block.mask.cumsum(1) - 1) // width
        for pools, place in zip((by_probability, by_position), places, strict=True):
            for index, pool in enumerate(pools.values()):
                pool.add(block._replace(mask=block.mask & (place == index)))
    return whole, by_probability, by_position


def _summaries(pools: Bins) -> Iterator[dict[str, Any]]:
    for (low, high), pool in pools.items():
        if pool.tokens:
            measures = pool.measures()
            shown = {key: measures[key] for key in ("mismatch", "rho_mean", "logp_abs_diff_mean")}
            yield {"low": low, "high": high, "tokens": pool.tokens, **shown}
