from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from tyro.conf import arg

from rlzoo.cli.common import Outcome, SuiteOptions, require_at_least, tell
from rlzoo.files.text import printable

REPORT = "preflight.json"


@dataclass(frozen=True)
class Options(SuiteOptions):
    """Test whether these machines can run a suite, and estimate its time. It exits with status 1 if they cannot.

    Example: rlzoo preflight --suite paper --out /shared/runs/paper --ray-address auto
    """

    out: Path | None = None
    """The folder that the runs will go to, whose storage is tested. It gets preflight.json. By default runs/SUITE."""
    tracks: Annotated[tuple[str, ...], arg(aliases=("--track",))] = ()
    """Those that you will run, by default the suite's conditions. A step is tried on the first."""
    seeds: tuple[int, ...] = ()
    """Those that you will run, by default the suite's."""
    prompts: int | None = None
    """Prompts in that step. By default an eighth of the suite's, and at least 8. More give a closer estimate."""


def run(options: Options) -> Outcome:
    require_at_least(1, prompts=options.prompts)
    suite = options.load_suite()

    from rlzoo.api.preflight import preflight
    from rlzoo.board.templates import require_ours
    from rlzoo.files.writing import to_json, write_text

    out = options.out or Path("runs") / Path(suite.name).name
    require_ours(out / REPORT)
    tell([f"Trying the suite {suite.name}. With a large model this takes some minutes."])
    report = preflight(suite, out, options.ray_address, options.tracks, options.seeds, options.prompts)
    write_text(out / REPORT, to_json(report, indent=2) + "\n")
    failures = [
        f"{each['check']}{' on ' + each['where'] if each['where'] else ''}: {each['detail']} {each['fix']}".strip()
        for each in report["checks"]
        if each["result"] == "failed"
    ]
    return Outcome(report, lambda: _show(report, out / REPORT), int(bool(failures)), "\n".join(failures))


def _show(report: dict[str, Any], path: Path) -> None:
    from rlzoo.cli.show.tables import print_table

    rows = (
        [each["check"], each["result"], each["where"], f"{each['detail']} {each['fix']}".strip()]
        for each in report["checks"]
    )
    print_table(
        f"Suite {report['suite']['name']}, track {report['track']}", ("Check", "Result", "Where", "Detail"), rows
    )
    if estimate := report["estimate"]:
        cost = f", or {_span(estimate['gpu_hours'], 'GPU-hours')}" if any(estimate["gpu_hours"]) else ""
        print(
            f"A run should take {_time(estimate['run_hours'])}, and all {estimate['runs']}, {estimate['at_a_time']} at "
            f"a time, {_time(estimate['suite_hours'])}{cost}, if responses stay as long as they are now."
        )
    print(printable(f"The report is {path}. Attach it to a bug; it names your machines and paths."))


def _time(hours: list[float]) -> str:
    unit, factor = ("hours", 1) if hours[1] >= 2 else ("minutes", 60) if hours[1] >= 2 / 60 else ("seconds", 3600)
    return _span([each * factor for each in hours], unit)


def _span(ends: list[float], unit: str) -> str:
    return f"{' to '.join(dict.fromkeys(f'{each:,.0f}' for each in ends))} {unit}"
