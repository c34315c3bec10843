"""Published results: the scored series of many runs, in one small file for each algorithm."""

import gzip
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import numpy as np
from pydantic_core import from_json

from rlzoo.errors import UserError
from rlzoo.files.text import file_name
from rlzoo.files.writing import make_folder, replacing, to_json
from rlzoo.runs import migrate
from rlzoo.runs.history import Columns, block_numbers, columns_of
from rlzoo.runs.record import Record, parse_record, require_format
from rlzoo.runs.stored import StoredRun, run_folders

SUFFIX, MAX_BYTES = ".results.json.gz", 2**29
_MOST_CONTAINERS = 2 * 10**6
_SERIES = {
    *("step", "reward", "accuracy", "start_accuracy", "mismatch", "k3_kl", "probe_gap", "start_probe_gap", "entropy"),
    *("grad_norm", "grad_clipped", "length", "truncated", "non_finite", "stopped", "router_flips", "rate_scale"),
    *("mismatch_no_replay", "second_accuracy", "start_second_accuracy", "tokens_sampled"),
}
_FOR_CLAIMS = {"J", "pcc", "rho_max"}
_FOR_THE_WARNING = ("step", "k3_kl", "entropy", "reward", "accuracy", "start_accuracy", "non_finite")
Line = dict[str, Any]


def stored_runs(folder: Path) -> list[StoredRun]:
    """The runs in a folder of results files, which may be empty or not exist yet."""
    return find_runs(folder) if any(folder.rglob(f"*{SUFFIX}")) else []


def find_runs(root: Path) -> list[StoredRun]:
    """Every run under `root`, from run folders and from results files."""
    if root.name.endswith(SUFFIX) and root.is_file():
        return read_results(root)
    if not root.is_dir():
        raise UserError(f"There is no folder {root}.")
    runs = [StoredRun.read(folder) for folder in run_folders(root)]
    runs += [run for path in sorted(root.rglob(f"*{SUFFIX}")) for run in read_results(path)]
    if not runs:
        raise UserError(f"{root} holds no runs. `rlzoo bench --out {root}` makes some.")
    return runs


def in_blocks(run: StoredRun, size: int) -> StoredRun:
    """A line of means for each block, at its last step, to four digits after the first. Blocks stay as they are."""
    numbers = block_numbers(np.array([line["step"] for line in run.metrics]), size)
    numbered = groupby(zip(numbers, run.metrics, strict=True), lambda each: each[0])
    blocks = (_means([line for _, line in block]) for _, block in numbered)
    return replace(run, metrics=[line if line["step"] == 1 else to_four_digits(line) for line in blocks], block=size)


def _means(lines: Sequence[Line]) -> Line:
    columns = ((key, [value for value in values if value is not None]) for key, values in columns_of(lines).items())
    return {key: fmean(values) for key, values in columns if values} | {"step": lines[-1]["step"]}


def to_four_digits(line: Line) -> Line:
    return {key: value if key == "step" else float(f"{value:.4g}") for key, value in line.items()}


def compact(run: StoredRun, detail: bool = False) -> StoredRun:
    """What a results file keeps: the series that scores and plots use. One that is compact already stays as it is.

    With `detail`, it keeps what the paper's claims and the early warning read too, which is several times as much.
    """
    if run.is_compact:
        return run

    def is_kept(key: str) -> bool:
        return key in _SERIES or key.endswith("_fraction") or (detail and (key in _FOR_CLAIMS or "rho_bin_" in key))

    lines = [{key: value for key, value in line.items() if is_kept(key)} for line in run.metrics]
    blocks = in_blocks(replace(run, metrics=lines), run.history().block)
    if not detail:
        return replace(blocks, tokens=())
    each_step = ({key: line[key] for key in _FOR_THE_WARNING if line.get(key) is not None} for line in lines)
    return replace(blocks, each_step=list(map(to_four_digits, each_step)))


def read_results(path: Path) -> list[StoredRun]:
    try:
        with gzip.open(path) as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} is damaged: {error}.") from None
    if len(text) > MAX_BYTES:
        raise UserError(f"{path} unpacks to over the limit of {MAX_BYTES // 2**20} MB.")
    # Each list or object costs many times its text once it is parsed.
    if text.count(b"[") + text.count(b"{") > _MOST_CONTAINERS:
        raise UserError(f"{path} holds over the limit of {_MOST_CONTAINERS:,} lists and objects.")
    try:
        stored = from_json(text)  # three times as fast as `json`
    except ValueError as error:
        raise UserError(f"{path} is damaged: it is not valid JSON ({error}).") from None
    version = require_format(stored, path, migrate.RESULTS_FORMAT)
    try:
        return [_unpacked(migrate.results_run(each, version), path) for each in stored["runs"]]
    except (KeyError, TypeError, AttributeError, IndexError, ZeroDivisionError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"{path} is damaged, or of a later rlzoo ({cause}). Upgrade rlzoo, or restore it.") from None


def _unpacked(stored: dict[str, Any], path: Path) -> StoredRun:
    series, record = stored["series"], parse_record(stored["record"], path)
    if type(block := stored["block"]) is not int or not 1 <= block <= 20:
        raise UserError(f"{path} is damaged: a block must have from 1 to 20 steps.")
    metrics = _lines(series, block, record, path)
    each_step = _lines(stored["each_step"], 1, record, path) if "each_step" in stored else ()
    return StoredRun(record, metrics, tuple(stored["tokens"]), each_step, block)


def _lines(series: dict[str, list[Any]], size: int, record: Record, path: Path) -> list[dict[str, Any]]:
    steps = series["step"]
    for key, values in series.items():
        if len(values) != len(steps) or not set(map(type, values)) <= {int, float, bool, type(None)}:
            raise UserError(f"{path} is damaged: the series {key} must have a number, or null, for each step.")
    wanted = sorted({1, *range(size, size * len(steps), size), *steps[-1:]} if size > 1 else range(1, len(steps) + 1))
    if steps != [step for step in wanted if step <= steps[-1]] or steps[-1] > size * len(steps):
        raise UserError(f"{path} is damaged: a run of {record.algorithm.name} lacks some of its steps.")
    return cast(list[dict[str, Any]], Columns(series))


def _packed(run: StoredRun) -> dict[str, Any]:
    return {
        "record": run.record.model_dump(mode="json") | {"format": migrate.RECORD_FORMAT},
        "block": run.block,
        "series": dict(sorted(columns_of(run.metrics).items())),
        "tokens": run.tokens,
    } | ({"each_step": dict(sorted(columns_of(run.each_step).items()))} if run.each_step else {})


def _slot(run: StoredRun) -> tuple[str, str, int]:
    return run.record.track, to_json(run.record.conditions()), run.record.settings.seed


def results_file(record: Record) -> Path:
    return Path(file_name(record.suite.name), f"{file_name(record.algorithm.name)}{SUFFIX}")


def publish(runs: Iterable[StoredRun], folder: Path) -> list[Path]:
    """Add finished, `compact` runs to their algorithms' files. Each replaces any of the same conditions and seed."""
    by_file: dict[Path, list[StoredRun]] = defaultdict(list)
    for run in (run for run in runs if run.is_complete):
        by_file[folder / results_file(run.record)].append(run)
    make_folder(folder)
    for path, new in by_file.items():
        make_folder(path.parent)
        slots = {_slot(run): run for run in [*(read_results(path) if path.exists() else []), *new]}
        _write([slots[slot] for slot in sorted(slots)], path)
    return sorted(by_file)


def _write(runs: Sequence[StoredRun], path: Path) -> None:
    stored = {"format": migrate.RESULTS_FORMAT, "runs": list(map(_packed, runs))}
    text = json.dumps(stored, separators=(",", ":"), allow_nan=False)
    with replacing(path) as partial:
        partial.write_bytes(gzip.compress(text.encode(), mtime=0))
