"""The grader's worker process: reads a JSON line [gold, answer], and replies with a line that holds the verdict."""

import contextlib
import json
import logging
import re
import signal
import sys
from pathlib import Path

_MEMORY_BYTES = 3 * 2**30


def main(limit_seconds: float, grader: str = "rlzoo") -> None:
    compare = _math_verify if grader == "math-verify" else _own
    logging.disable(logging.CRITICAL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The first use of the parser and of simplify is slow, and must not count against an answer.
    compare(r"\frac{\sqrt{4}}{4}(x+1)^2", "y=0.5x^2+x+0.5")
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    # The parent does the timing. This alarm ends a worker that is stuck after its parent was killed.
    alarm = getattr(signal, "alarm", lambda seconds: 0)
    print("ready", flush=True)
    for line in sys.stdin:
        alarm(int(limit_seconds) + 5)
        print(json.dumps(compare(*json.loads(line))), flush=True)
        alarm(0)


def _own(gold: str, answer: str) -> tuple[object, ...]:
    from rlzoo.tasks.grading.equality import compare

    return compare(gold, answer)


def _math_verify(gold: str, response: str) -> tuple[object, ...]:
    """Whether it is right, the answer that was found, and the reason."""
    from math_verify import parse, verify

    # It reads LaTeX only between delimiters, which a data set's gold answers seldom have.
    delimited = re.search(r"(?<!\\)(?:\$.*\$|\\[(\[])", gold)
    wanted, given = parse(gold if delimited else f"${gold}$"), parse(response)
    if not given:
        return False, None, "Math-Verify finds no answer"
    equal = bool(verify(wanted, given))
    return equal, str(given[-1]), f"Math-Verify finds them {'equal' if equal else 'unequal'}"


if __name__ == "__main__":
    # The parent's copy of rlzoo, which need not be an installed one.
    if (root := str(Path(__file__).parents[2])) not in sys.path:
        sys.path.insert(0, root)
    main(float(sys.argv[1]), sys.argv[2])
