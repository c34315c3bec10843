"""--dry-run: checks a suite without a GPU or any weights, and prints its placement, memory and cost."""

from collections.abc import Sequence, Sized
from statistics import median
from typing import Any

import rlzoo
from rlzoo.board.published import published
from rlzoo.cli.common import Outcome
from rlzoo.cli.show.tables import print_table
from rlzoo.cluster.architecture import Architecture
from rlzoo.cluster.cost import gpu_hours
from rlzoo.cluster.memory import Gpu, cached_sequences, checkpoint_gb, disk_gb, estimate, host_gb
from rlzoo.cluster.plan import plan
from rlzoo.files.text import printable
from rlzoo.objective.spec import widened
from rlzoo.runs.suite import STANDARD, Suite
from rlzoo.tasks.load_task import own_problem_files

_HEADER = ("Node", "GPU", "Workers", "Learner", "Activations", "Sampler", "Peak")


def dry_run(suite: Suite, specs: Sequence[str], tracks: Sequence[str], seeds: Sequence[int]) -> Outcome:
    algorithms = [widened(rlzoo.algorithm(spec), suite.length_factor) for spec in specs or suite.algorithms]
    notes = [note for each in own_problem_files(suite.task) for note in each.notes()]
    model, card = Architecture.without_weights(suite.model.source), suite.cluster.gpu_memory_gb
    placed: dict[str, list[Gpu]] = {}
    problems, sizes = [], []
    caches: dict[int, list[str]] = {}
    hours: dict[str, list[float]] = {}
    for track in tracks or suite.conditions:
        settings = suite.run_settings(track, 0)
        places = plan(settings, model)
        placed[track] = estimate(settings, model, places)
        sizes.append((checkpoint_gb(settings, model), disk_gb(settings, model), max(host_gb(settings, model, places))))
        if (peak := max(gpu.peak for gpu in placed[track])) > card:
            problems.append(
                f"On {track}, a GPU needs about {peak:g} GB of its {card:g}. Split the model further, or lower "
                "vllm.memory_share or engine.micro_batch_tokens."
            )
        if suite.engine.sampler == "vllm":
            if settings.sampler.activations == "fp8":
                notes.append(f"On {track}, vLLM computes in fp8, which needs an H100, an L40S or a later card.")
            held = cached_sequences(settings, model)
            caches.setdefault(held, []).append(track)
            hours[track] = [gpu_hours(settings, model, places, share) for share in (0.5, 1)]
    for held, named in caches.items():
        notes.append(f"On {_tracks(named, placed)}, each vLLM engine caches about {held} sequences of full length.")
        problems += [] if held else [f"{notes[-1]} Raise vllm.memory_share or vllm.tensor_parallel."]
    runs = len(algorithms) * len(placed) * len(seeds or suite.seeds)
    checkpoint, disk, host = map(max, zip(*sizes, strict=True))
    notes.append(
        f"A checkpoint takes {_rounded(checkpoint)} GB. A run needs {_rounded(disk)} GB of disk, for two of them and "
        f"its model, and a node needs about {_rounded(host)} GB of host memory."
    )
    cost = [sum(each) * runs / len(hours) for each in zip(*hours.values(), strict=True)]
    if cost:
        half, whole, least, most = (_rounded(each / count, 2) for count in (1, runs) for each in cost)
        notes.append(
            f"At an A100's pace, the {runs} runs cost about {half} GPU-hours if responses average half of the "
            "limit, and "
            f"{whole} if all reach it: {least} to {most} for a run. That is arithmetic alone, and `rlzoo preflight` "
            "times a real step."
        )
    elif core_hours := _core_hours(suite, runs):
        notes.append(f"At the published runs' median pace, these take about {_rounded(core_hours, 2)} core-hours.")

    def show() -> None:
        size = f"{model.parameters / 1e9:.3g} billion parameters"
        print(printable(f"Suite {suite.name}: {runs} runs of {suite.steps} steps on {suite.model.source} ({size}).\n"))
        for gpus in dict.fromkeys(map(tuple, placed.values())):
            alike = _tracks([track for track in placed if tuple(placed[track]) == gpus], placed)
            print_table(f"Estimated memory on {alike}, in GB", _HEADER, map(_row, gpus))
        print(*map(printable, notes), sep="\n")
        print("" if problems else f"It fits cards of {card:g} GB, by this estimate. Nothing was run.")

    described = {track: list(map(_as_dict, gpus)) for track, gpus in placed.items()}
    fit = {"runs": runs, "parameters": model.parameters, "gpu_memory_gb": card, "fits": not problems}
    needs = {"checkpoint_gb": checkpoint, "disk_gb": disk, "host_gb": host, "gpu_hours": cost or None}
    result = {**fit, **needs, "tracks": described, "notes": notes}
    return Outcome(result, show, 2 * bool(problems), "\n".join(problems))


def _core_hours(suite: Suite, runs: int) -> float | None:
    if (suite.record().source, suite.record().changes) != (STANDARD, ()):
        return None
    return median(run.record.seconds for run in published().table.runs) * runs / 3600


def _rounded(value: float, digits: int = 3) -> str:
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def _tracks(named: Sequence[str], every: Sized) -> str:
    return "every track" if len(named) == len(every) > 1 else ", ".join(named)


def _row(gpu: Gpu) -> list[str]:
    sizes = (gpu.learner, gpu.activations, gpu.sampler, gpu.peak)
    return [*map(str, gpu.slot), ", ".join(gpu.workers), *(f"{size:.1f}" for size in sizes)]


def _as_dict(gpu: Gpu) -> dict[str, Any]:
    sizes = {f"{part}_gb": getattr(gpu, part) for part in ("learner", "activations", "sampler", "peak")}
    return {**gpu.slot._asdict(), "workers": gpu.workers, **sizes}
