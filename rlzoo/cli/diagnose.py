import re
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from rlzoo.cli.common import CommonOptions, Outcome, require_at_least
from rlzoo.errors import UserError
from rlzoo.files.text import printable


@dataclass(frozen=True)
class Options(CommonOptions):
    """Judge runs from their logs: rlzoo, verl or TRL output, W&B exports, TensorBoard events or plain CSV."""

    logs: Positional[tuple[Path, ...]] = ()
    """Log files or run folders."""
    column: tuple[str, ...] = ()
    """Other keys, as SIGNAL=KEY. Signals: step, reward, accuracy, mismatch, entropy, grad_norm, length."""
    log_every: int | None = None
    """Steps between the records of a log that does not number them."""
    out: Path | None = None
    """The folder for the plots. By default runs/diagnose; with --json, no plots."""


def run(options: Options) -> Outcome:
    require_at_least(1, log_every=options.log_every)
    if not options.logs:
        raise UserError("Name a log file or a run folder, as in: rlzoo diagnose train.log")
    if malformed := [each for each in options.column if "=" not in each]:
        raise UserError(f"Write --column as SIGNAL=KEY, as in reward=my_score, not {malformed[0]!r}.")
    from rlzoo.analysis.diagnosis import diagnose
    from rlzoo.analysis.logs.reader import read_logs
    from rlzoo.files.writing import make_folder
    from rlzoo.seeding import derive

    columns = {signal.strip().lower(): key for signal, _, key in (each.partition("=") for each in options.column)}
    diagnoses = [diagnose(history) for history in read_logs(options.logs, columns, options.log_every)]
    results = [each.as_dict() | {"plot": None} for each in diagnoses]
    if out := options.out or (None if options.json else Path("runs/diagnose")):
        from rlzoo.report.plots import diagnosis_figure, save_png

        make_folder(out)
        for diagnosis, result in zip(diagnoses, results, strict=True):
            name = diagnosis.history.name
            path = out / f"{re.sub(r'[^A-Za-z0-9-]+', '_', Path(name).name)[-60:]}-{derive(name) % 16**6:06x}.png"
            save_png(diagnosis_figure(diagnosis), path)
            result["plot"] = str(path)

    def show() -> None:
        from rlzoo.report.diagnosis import print_diagnosis

        for diagnosis, result in zip(diagnoses, results, strict=True):
            print_diagnosis(diagnosis)
            print(printable(f"  Plot: {result['plot']}\n"))

    return Outcome({"runs": results}, show)
