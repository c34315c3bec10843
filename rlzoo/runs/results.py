"""Published results: the scored series of many runs, in one small file for each algorithm."""

import gzip
import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rlzoo.errors import UserError
from rlzoo.files.text import file_name
from rlzoo.files.writing import make_folder, replacing, to_json
from rlzoo.runs.record import FORMAT as RECORD_FORMAT
from rlzoo.runs.record import parse_json, parse_record
from rlzoo.runs.stored import StoredRun, require_step, run_folders

FORMAT, SUFFIX, MAX_BYTES = 1, ".results.json.gz", 2**29
_SERIES = (
    *("step", "reward", "accuracy", "start_accuracy", "mismatch", "probe_gap", "start_probe_gap", "entropy"),
    *("grad_norm", "length", "non_finite", "stopped", "router_flips", "mismatch_no_replay", "rate_scale"),
    *("second_accuracy", "start_second_accuracy"),
)
# Only the paper's claims and figures read these, and only of these algorithms.
_FOR_CLAIMS, _IN_CLAIMS = ("J", "pcc", "rho_max"), {"grpo", "gspo", "tis", "distortion", "noise"}
_WITH_TOKENS = ("grpo", "tis")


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


def compact(run: StoredRun) -> StoredRun:
    """What a results file keeps: the series that scores and figures use, to four digits after the first step."""
    record = run.record
    in_claims = not record.suite.axes or _IN_CLAIMS.issuperset(record.algorithm.parts)

    def is_kept(key: str) -> bool:
        for_claims = key in _FOR_CLAIMS or key.startswith("rho_bin_")
        return key in _SERIES or key.endswith("_fraction") or (in_claims and for_claims)

    kept = set(filter(is_kept, set().union(*run.metrics)))
    lines = [{key: value for key, value in line.items() if key in kept and value is not None} for line in run.metrics]
    metrics = lines[:1] + [to_four_digits(line) for line in lines[1:]]
    return StoredRun(run.record, metrics, run.tokens if record.algorithm.name in _WITH_TOKENS else ())


def to_four_digits(line: dict[str, Any]) -> dict[str, Any]:
    return {key: value if key == "step" else float(f"{value:.4g}") for key, value in line.items()}


def read_results(path: Path) -> list[StoredRun]:
    try:
        with gzip.open(path) as file:
            text = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path} is damaged: {error}.") from None
    if len(text) > MAX_BYTES:
        raise UserError(f"{path} unpacks to over the limit of {MAX_BYTES // 2**20} MB.")
    stored = parse_json(text, path)
    if (version := stored.get("format") if isinstance(stored, dict) else None) != FORMAT:
        raise UserError(f"{path} has format {version}, but this rlzoo reads format {FORMAT}. Upgrade rlzoo.")
    try:
        return [_unpacked(each, path) for each in stored["runs"]]
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise UserError(f"{path} is damaged: {type(error).__name__}: {error}.") from None


def _unpacked(stored: dict[str, Any], path: Path) -> StoredRun:
    series = stored["series"]
    metrics = [
        require_step({key: values[i] for key, values in series.items() if values[i] is not None}, i + 1, str(path))
        for i in range(len(series["step"]))
    ]
    return StoredRun(parse_record(stored["record"], path), metrics, tuple(stored["tokens"]))


def _packed(run: StoredRun) -> dict[str, Any]:
    keys = sorted({key for line in run.metrics for key in line})
    series = {key: [line.get(key) for line in run.metrics] for key in keys}
    return {
        "record": run.record.model_dump(mode="json") | {"format": RECORD_FORMAT},
        "series": series,
        "tokens": run.tokens,
    }


def _slot(run: StoredRun) -> tuple[str, str, int]:
    return run.record.track, to_json(run.record.conditions()), run.record.settings.seed


def publish(runs: Iterable[StoredRun], folder: Path) -> list[Path]:
    """Add finished runs to their algorithms' files. Each replaces the run of the same conditions and seed."""
    by_file: dict[Path, list[StoredRun]] = defaultdict(list)
    for run in runs:
        if run.is_complete:
            by_file[folder / f"{file_name(run.record.algorithm.name)}{SUFFIX}"].append(compact(run))
    make_folder(folder)
    for path, new in by_file.items():
        slots = {_slot(run): run for run in [*(read_results(path) if path.exists() else []), *new]}
        _write([slots[slot] for slot in sorted(slots)], path)
    return sorted(by_file)


def _write(runs: Sequence[StoredRun], path: Path) -> None:
    text = json.dumps({"format": FORMAT, "runs": list(map(_packed, runs))}, separators=(",", ":"), allow_nan=False)
    with replacing(path) as partial:
        partial.write_bytes(gzip.compress(text.encode(), mtime=0))
