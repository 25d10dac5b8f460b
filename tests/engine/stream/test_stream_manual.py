import doctest

from tests.support import ROOT


def test_the_manuals_examples_print_what_it_says(monkeypatch):
    monkeypatch.chdir(ROOT)
    manual = (ROOT / "docs/stream.md").read_text(encoding="utf-8").replace("```", "")
    examples = doctest.DocTestParser().get_doctest(manual, {}, "stream.md", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted
    assert not failed
