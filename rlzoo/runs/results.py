"""Published results: the scored series of many runs, in one small file for each algorithm."""

import gzip
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from pydantic_core import from_json

from rlzoo.errors import UserError
from rlzoo.files.text import file_name
from rlzoo.files.writing import make_folder, replacing, to_json
from rlzoo.runs.blocks import block_steps, in_blocks
from rlzoo.runs.history import Columns, columns_of
from rlzoo.runs.record import FORMAT as RECORD_FORMAT
from rlzoo.runs.record import Record, parse_record, require_format
from rlzoo.runs.stored import StoredRun, run_folders

FORMAT, SUFFIX, MAX_BYTES = 2, ".results.json.gz", 2**29
_SERIES = (
    *("step", "reward", "accuracy", "start_accuracy", "mismatch", "probe_gap", "start_probe_gap", "entropy"),
    *("grad_norm", "length", "non_finite", "stopped", "router_flips", "mismatch_no_replay", "rate_scale"),
    *("second_accuracy", "start_second_accuracy"),
)
_STANDARD_SERIES = ("k3_kl", "truncated", "grad_clipped")
# Only the paper's claims and figures read these, and only of these algorithms.
_FOR_CLAIMS, _IN_CLAIMS = ("J", "pcc", "rho_max"), {"grpo", "gspo", "tis", "distortion", "noise"}
_WITH_TOKENS = ("grpo", "tis")
_EACH_STEP = ("step", "k3_kl", "entropy", "reward", "accuracy", "start_accuracy", "non_finite")
FIGURE_SEED = 31
"""On `standard` only this seed keeps its samples of log-probs, which are ten times the size of its series."""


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


def runs_of_suite(results: Path, suite: str) -> list[StoredRun]:
    """From a folder that `publish` wrote, without reading what it keeps apart for other suites."""
    own = results / file_name(suite)
    paths = sorted((own if own.is_dir() else results).glob(f"*{SUFFIX}"))
    return [run for path in paths for run in read_results(path, suite)]


def compact(run: StoredRun) -> StoredRun:
    """What a results file keeps: the series that scores and figures use, to four digits after the first step."""
    whole, run, record = run, in_blocks(run), run.record
    is_standard = record.suite.scoring.combine == "standard"
    in_claims = not record.suite.axes or _IN_CLAIMS.issuperset(record.algorithm.parts)

    def is_kept(key: str) -> bool:
        for_claims = key in _FOR_CLAIMS or key.startswith("rho_bin_")
        for_suite = is_standard and key in _STANDARD_SERIES
        return key in _SERIES or key.endswith("_fraction") or for_suite or (in_claims and for_claims)

    kept = set(filter(is_kept, set().union(*run.metrics)))
    lines = [{key: value for key, value in line.items() if key in kept and value is not None} for line in run.metrics]
    metrics = lines[:1] + [to_four_digits(line) for line in lines[1:]]
    with_tokens = record.algorithm.name in _WITH_TOKENS and (not is_standard or record.settings.seed == FIGURE_SEED)
    each_step = run.each_step if run is whole else list(map(_for_the_warning, whole.metrics))
    return StoredRun(run.record, metrics, run.tokens if with_tokens else (), each_step)


def _for_the_warning(line: dict[str, Any]) -> dict[str, Any]:
    return to_four_digits({key: line[key] for key in _EACH_STEP if line.get(key) is not None})


def to_four_digits(line: dict[str, Any]) -> dict[str, Any]:
    return {key: value if key == "step" else float(f"{value:.4g}") for key, value in line.items()}


def read_results(path: Path, suite: str | None = None) -> list[StoredRun]:
    """With `suite`, only the runs of that name."""
    try:
        with gzip.open(path) as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} is damaged: {error}.") from None
    if len(text) > MAX_BYTES:
        raise UserError(f"{path} unpacks to over the limit of {MAX_BYTES // 2**20} MB.")
    try:
        stored = from_json(text)  # three times as fast as `json`
    except ValueError as error:
        raise UserError(f"{path} is damaged: it is not valid JSON ({error}).") from None
    require_format(stored, path, FORMAT)
    try:
        return [
            _unpacked(each, path) for each in stored["runs"] if not suite or each["record"]["suite"]["name"] == suite
        ]
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"{path} is damaged, or of a later rlzoo ({cause}). Upgrade rlzoo, or restore it.") from None


def _unpacked(stored: dict[str, Any], path: Path) -> StoredRun:
    series, record = stored["series"], parse_record(stored["record"], path)
    # Format 1 has every step. In format 2, a run of `standard` has the first, and then the last of each block.
    metrics = _lines(series, block_steps(record), record, path)
    each_step = _lines(stored["each_step"], 1, record, path) if "each_step" in stored else ()
    return StoredRun(record, metrics, tuple(stored["tokens"]), each_step)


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
        "record": run.record.model_dump(mode="json") | {"format": RECORD_FORMAT},
        "series": dict(sorted(columns_of(run.metrics).items())),
        "tokens": run.tokens,
    } | ({"each_step": dict(sorted(columns_of(run.each_step).items()))} if run.each_step else {})


def _slot(run: StoredRun) -> tuple[str, str, int]:
    return run.record.track, to_json(run.record.conditions()), run.record.settings.seed


def publish(runs: Iterable[StoredRun], folder: Path, *, each_step: bool = False) -> list[Path]:
    """Add finished runs to their algorithms' files. Each replaces the run of the same conditions and seed.

    Keeping `each_step` about doubles a run's size, which a whole board cannot afford.
    """
    by_file: dict[Path, list[StoredRun]] = defaultdict(list)
    for run in runs:
        if run.is_complete:
            suite = run.record.suite
            # A folder of its own, so that reading one suite does not mean reading all.
            own = folder / file_name(suite.name) if suite.scoring.combine == "standard" else folder
            kept = compact(run) if each_step else replace(compact(run), each_step=())
            by_file[own / f"{file_name(run.record.algorithm.name)}{SUFFIX}"].append(kept)
    make_folder(folder)
    for path, new in by_file.items():
        make_folder(path.parent)
        slots = {_slot(run): run for run in [*(read_results(path) if path.exists() else []), *new]}
        _write([slots[slot] for slot in sorted(slots)], path)
    return sorted(by_file)


def _write(runs: Sequence[StoredRun], path: Path) -> None:
    version = FORMAT if any(run.record.suite.scoring.combine == "standard" for run in runs) else 1
    text = json.dumps({"format": version, "runs": list(map(_packed, runs))}, separators=(",", ":"), allow_nan=False)
    with replacing(path) as partial:
        partial.write_bytes(gzip.compress(text.encode(), mtime=0))
