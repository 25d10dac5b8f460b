import doctest
import re

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("page", ["requests.md", "logs.md"])
def test_the_examples_run(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    examples = "\n".join(re.findall(r"```pycon\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL))
    failed, attempted = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(examples, {}, page, page, 0))
    assert failed == 0 < attempted
