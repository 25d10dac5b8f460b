"""Text that wraps a request or a log. It is counted as text, which is seldom what was meant."""

import re

_LIST = r"(?:messages|contents|input|role)"
_WRAPPINGS = (
    (
        rf"""(?s)\s*(?:\$ )?curl\s.*?\s(?:-d|--data[\w-]*|--json)\s.*?"{_LIST}\\?"\s*:""",
        "a curl command with a request; save its body alone",
    ),
    (
        rf"(?s)\s*\[?\s*\{{\s*'\w+'\s*:(?:(?<='role':)|(?<='messages':)|(?<='contents':)|.*?'{_LIST}'\s*:)",
        "a request as Python prints it; write it with json.dumps",
    ),
    (rf'\s*"[\[{{][^\n]*?\\"{_LIST}\\"\s*:', "a request inside a JSON string; decode it once"),
)


def lookalike(head: bytes) -> str | None:
    """What a text that starts so looks like, and how to have it read as that."""
    text = head.decode("utf-8-sig", errors="ignore")
    for pattern, description in _WRAPPINGS:
        if re.match(pattern, text):
            return description
    first, _, rest = head.partition(b"\n")
    if first.rstrip().endswith(b"}") and rest.startswith(b"{"):
        from tally_engine.chat import detect_log

        if name := detect_log(rest):
            return f"a {name} log that starts in mid-line; `--format {name}` reads the rest"
    return None
