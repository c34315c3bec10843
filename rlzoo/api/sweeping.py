"""A grid over an algorithm's or a suite's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from rlzoo.api.benchmark import require_sound
from rlzoo.api.choices import Keywords, SuiteChoices, as_text, listed
from rlzoo.api.running import require_success, run_batches
from rlzoo.board.columns import SCORES
from rlzoo.board.figures.paper import FIGURES, TABLES, save_figure, save_table, sweep_figure
from rlzoo.board.results import read_results
from rlzoo.board.templates import require_ours
from rlzoo.errors import UserError, unknown
from rlzoo.files.text import file_name
from rlzoo.files.writing import exclusive
from rlzoo.objective import spec
from rlzoo.runs.job import Job
from rlzoo.runs.runner import grid_of_jobs
from rlzoo.runs.suite import Suite
from rlzoo.settings import parse_value

_MOST_POINTS = 1000


def sweep(
    algorithm: str,
    grid: Mapping[str, Sequence[Any]],
    *,
    out: str | Path = "runs/sweep",
    tracks: Sequence[str] | str = (),
    seeds: Sequence[int] | int = (),
    workers: int | None = None,
    **keywords: Unpack[Keywords],
) -> pd.DataFrame:
    """Run every combination, as `rlzoo sweep` does, and return a row for each on each track. It resumes too.

    For example: `sweep("tis", {"is_high": [2, 8], "optimiser.learning_rate": [1e-4, 2e-4]})`.
    """
    return run_grid(algorithm, grid, SuiteChoices.of(keywords), Path(out), listed(tracks), listed(seeds), workers)


def run_grid(
    algorithm: str,
    grid: Mapping[str, Sequence[Any]],
    choices: SuiteChoices,
    out: Path,
    tracks: Sequence[str],
    seeds: Sequence[int],
    workers: int | None,
) -> pd.DataFrame:
    require_sound([algorithm], tracks, seeds, workers)
    texts = {key: [as_text(value) for value in listed(values)] for key, values in grid.items()}
    own = spec.algorithm(algorithm).settings
    _require_grid(texts, own)
    points, batches = [dict(zip(texts, values, strict=True)) for values in product(*texts.values())], []
    for point in points:
        changes = {key: f"{key}={value}" for key, value in point.items()}
        name = algorithm + "".join(f",{change}" for key, change in changes.items() if key in own)
        name = name if "=" in algorithm else name.replace(f"{algorithm},", f"{algorithm}:", 1)
        of_suite = [change for key, change in changes.items() if key not in own]
        suite, root = (
            replace(choices, set=(*choices.set, *of_suite)).load_suite(),
            out / file_name(",".join(changes.values())),
        )
        jobs = grid_of_jobs(suite, [name], tracks, seeds, root, choices.track_with)
        batches.append((root, [replace(job, tag=" ".join(of_suite)) for job in jobs]))
    written = [out / f"sweep{suffix}" for suffix in (*TABLES, *FIGURES)]
    require_ours(*written)
    with exclusive(out):
        require_success(run_batches(batches, workers, choices.ray_address))
        table = pd.DataFrame(
            [row for point, (_, jobs) in zip(points, batches, strict=True) for row in _rows(point, jobs)]
        )
        figure = sweep_figure(table, list(texts), SCORES)
        for path in written:
            save_table(table, path) if path.suffix in TABLES else save_figure(figure, path)
    return table


def _require_grid(grid: Mapping[str, Sequence[str]], own: Mapping[str, Any]) -> None:
    if not grid:
        raise UserError("Name a setting and its values, as in: --grid eps_high=0.2,0.28")
    for key, values in grid.items():
        if key not in own and key.partition(".")[0].lower() not in Suite.model_fields:
            raise UserError(
                f"{unknown('setting', key, own)} A suite's setting works too, as in optimiser.learning_rate."
            )
        if key in ("seeds", "algorithms", "tracks"):
            raise UserError(f"The grid cannot vary {key}. `rlzoo bench` and `rlzoo sweep` take those as flags.")
        parsed = [parse_value(value) for value in values]
        if not values or "" in values or any(value in parsed[:index] for index, value in enumerate(parsed)):
            raise UserError(f"{key} needs distinct values, with commas between them, not {','.join(values)!r}.")
    if (count := prod(map(len, grid.values()))) > _MOST_POINTS:
        raise UserError(f"The grid has {count:,} points, over the limit of {_MOST_POINTS:,}.")


def _rows(point: Mapping[str, str], jobs: Sequence[Job]) -> list[dict[str, Any]]:
    results, rows = read_results(job.folder for job in jobs), []
    for track in results.table.by_track:
        (row,) = results.on(track).values()
        record = {key: text if (value := parse_value(text)) is None else value for key, text in point.items()}
        record |= {"track": track, "seeds": row.seeds, "collapsed": len(row.runs.values("collapse"))}
        for score, estimate in ((score, row.estimate(score)) for score in SCORES):
            record |= {score: estimate.value, f"{score}_low": estimate.low, f"{score}_high": estimate.high}
        rows.append(record)
    return rows
