"""The form `clear`: one line that says what was there."""

from tally_engine.cuts.form import Form, Severity, Text, marker


def reduce(text: Text) -> list[bytes]:
    return [marker(f"{text.subject} cleared, {text.tokens} tokens")]


FORM = Form("clear", "one line that says what it was", Severity.CLEAR, reduce)
