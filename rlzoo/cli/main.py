"""`rlzoo COMMAND ...`: picks the command, parses its flags, and turns failures into messages."""

import contextlib
import io
import signal
import sys
import threading
from collections.abc import Sequence
from importlib import import_module

import rlzoo
from rlzoo.errors import RunError, UserError, unknown

_EVERYDAY = {
    "bench": ("bench", "run algorithms x tracks x seeds, and rank them"),
    "train": ("train", "run one algorithm once, or resume, extend or fork a run"),
    "new": ("new", "write the file of a new algorithm"),
    "check": ("check", "test that an algorithm keeps the rules"),
    "submit": ("submit", "run an algorithm on every condition, and put it on the board"),
    "list": ("listing", "show the algorithms and the suites"),
    "leaderboard": ("leaderboard", "rank stored runs or logs, and write their site"),
    "diagnose": ("diagnose", "judge a run of any trainer from its log, or watch it"),
    "advise": ("advise", "name one algorithm for your run, with the settings to paste"),
}
_OCCASIONAL = {
    "compare": ("compare", "set two entries head to head"),
    "sweep": ("sweep", "run an algorithm over a grid of settings"),
    "eval": ("evaluate", "measure a model's accuracy, with its interval"),
    "export": ("export", "write a kept checkpoint as a Hugging Face model"),
    "grade": ("grade", "audit the grader on your own responses"),
    "inspect": ("inspect", "show what each correction would do to your trainer's log-probs"),
    "large-runs": ("large_runs", "show others' results with real models, or add your own"),
    "preflight": ("preflight", "test whether this cluster can run a suite"),
    "reproduce": ("reproduce", "test the claims of arXiv 2602.01103, and draw its figures"),
}
COMMANDS = _EVERYDAY | _OCCASIONAL


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a name or a table's rule may be beyond the terminal's encoding
    words = list(sys.argv[1:] if arguments is None else arguments)
    words = [words[1], "--help"] if len(words) == 2 and words[0] == "help" else words
    if not words or words[0] in ("-h", "--help", "help"):
        print("usage: rlzoo COMMAND [options]")
        for title, commands in (("Everyday commands", _EVERYDAY), ("More commands", _OCCASIONAL)):
            print(f"\n{title}:", *(f"  {name:<13}{summary}" for name, (_, summary) in commands.items()), sep="\n")
        print("\n`rlzoo COMMAND --help` has the options. Each takes --json.")
        return 0
    if words[0] == "--version":
        print(f"rlzoo {rlzoo.__version__}")
        return 0
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # how a scheduler asks a job to stop
    try:
        return _run(words[0], words[1:])
    except UserError as error:
        return _fail(f"error: {error}", 2)
    except RunError as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("interrupted. The same command resumes a run from its last checkpoint.", 130)
    except BrokenPipeError:
        return 1
    except (OSError, MemoryError) as error:
        return _fail(
            f"the machine failed: {error or 'out of memory'}. Put that right, and run the same command again.", 1
        )


def _run(name: str, flags: list[str]) -> int:
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    import tyro

    from rlzoo.files.writing import to_json

    module = import_module(f"rlzoo.cli.{COMMANDS[name][0]}")
    try:
        command = tyro.cli(
            module.Options, args=_gathered(flags), prog=f"rlzoo {name}", config=(tyro.conf.FlagCreatePairsOff,)
        )
    except SystemExit as ended:  # tyro has printed the help, or what is wrong with a flag
        return int(ended.code or 0)
    # With --json, whatever else gets printed, by an algorithm's file too, stays off standard output.
    with contextlib.redirect_stdout(sys.stderr if command.json else sys.stdout):
        outcome = module.run(command)
    if command.json:
        print(to_json(outcome.result, indent=2))
    else:
        outcome.show()
    return _fail(outcome.problem, outcome.status) if outcome.status else 0


def _gathered(flags: list[str]) -> list[str]:
    """Lets `--set a=1 --set b=2` mean `--set a=1 b=2`, and ends such a list at its first word without `=`."""
    lists: dict[str, list[str]] = {"--set": [], "--column": [], "--grid": []}
    rest, taking = [], None
    for word in flags:
        flag, _, attached = word.partition("=")
        if flag in lists:
            taking = flag
            lists[flag] += [attached] if attached else []
        elif taking and not word.startswith("-") and ("=" in word or not lists[taking]):
            lists[taking].append(word)
        else:
            taking = None
            rest.append(word)
    return rest + [word for flag, values in lists.items() if values for word in (flag, *values)]


def _fail(message: str, status: int) -> int:
    from rlzoo.files.text import printable

    print(f"rlzoo: {printable(message)}", file=sys.stderr)
    return status
