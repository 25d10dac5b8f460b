import doctest
import pkgutil
from importlib import import_module

import tally_engine


def test_the_examples_in_the_engines_docstrings_run():
    names = [module.name for module in pkgutil.walk_packages(tally_engine.__path__, "tally_engine.")]
    results = [doctest.testmod(import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0 < sum(result.attempted for result in results)
