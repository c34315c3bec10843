"""The grader's worker process: reads [gold, answer] lines, and answers each with 1 or 0."""

import contextlib
import json
import logging
import signal
import sys

_MEMORY_BYTES = 3 * 2**30


def main(limit_seconds: float) -> None:
    from math_verify import LatexExtractionConfig, parse, verify

    def equal(gold: str, answer: str) -> bool:
        # In a box, a bare `2\sqrt{3}` is read whole. math-verify's own time-outs cannot stop a long C call.
        parsed = [
            parse(f"\\boxed{{{each}}}", [LatexExtractionConfig()], parsing_timeout=None) for each in (gold, answer)
        ]
        return bool(verify(*parsed, timeout_seconds=None))

    logging.disable(logging.CRITICAL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    equal(r"\frac{\sqrt{4}}{4}", "x=0.5")  # the parser's first use is slow, and must not count against an answer
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    # The parent does the timing. This alarm ends a worker that is stuck after its parent was killed.
    alarm = getattr(signal, "alarm", lambda seconds: 0)
    print("ready", flush=True)
    for line in sys.stdin:
        alarm(int(limit_seconds) + 5)
        print(int(equal(*json.loads(line))), flush=True)
        alarm(0)


if __name__ == "__main__":
    main(float(sys.argv[1]))
