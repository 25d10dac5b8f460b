import doctest

from tests.support import ROOT


def test_the_manuals_examples_print_what_it_says():
    manual = (ROOT / "docs/wire.md").read_text(encoding="utf-8").replace("```", "")
    examples = doctest.DocTestParser().get_doctest(manual, {}, "wire.md", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted
    assert not failed
