"""The markers with which models set their reasoning apart from their reply."""

import re

_NAME = r"(?:\w+[:_])?(?:think|thinking|thoughts?|reason|reasoning|scratchpad|analysis)"
OPENING = re.compile(
    rf"<\|?{_NAME}\|?>|\[{_NAME}\]|◁{_NAME}▷|<\|(?:begin_of|start)_{_NAME}\|>|<\|inner_prefix\|>"
    r"|<\|channel\|?>\s*(?:analysis|commentary|thought)|(?-i:\Aanalysis(?=[A-Z]))",
    re.IGNORECASE,
)
# gpt-oss answers only in its final channel. Decoded without special tokens, that starts with "assistantfinal".
_CLOSING = re.compile(
    rf"<\|?/{_NAME}\|?>|\[/{_NAME}\]|◁/{_NAME}▷|<\|(?:end_of|end)_{_NAME}\|>|<\|inner_suffix\|>"
    r"|<\|channel\|>\s*final|<channel\|>|assistantfinal",
    re.IGNORECASE,
)
_SPECIAL_TOKEN = re.compile(r"<[|\uff5c][^<>]{1,40}[|\uff5c]>|</s>|<end_of_turn>|<(?:\w+:)?eos>")


def reply_of(response: str) -> tuple[str, bool]:
    """The text after the last finished reasoning block, and whether an unfinished one follows that text."""
    reply = _CLOSING.split(response)[-1]
    unfinished = next((found for found in OPENING.finditer(reply) if not _is_heading(found[0])), None)
    return _SPECIAL_TOKEN.sub("\n", reply[: unfinished.start()] if unfinished else reply), bool(unfinished)


def _is_heading(marker: str) -> bool:
    """[Analysis] and [Reasoning] head a part of an ordinary reply, and nothing closes them."""
    return marker[0] == "[" and "THINK" not in marker.upper()
