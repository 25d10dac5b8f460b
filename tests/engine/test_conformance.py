"""Whole assemblies and files, as the MoonBit library tally 0.8 makes them."""

import json
from base64 import b64decode

import pytest

import tally_engine as tally
from tests.support import fingerprint


@pytest.fixture(scope="module")
def cases(outside_data):
    folder = outside_data / "conformance"
    counters = {
        "cl100k_base": tally.cl100k(),
        "sample-vocab.txt": tally.cl100k(tally.load_vocab(folder / "sample-vocab.txt")),
    }
    lines = (folder / "cases.jsonl").read_bytes().splitlines()
    return [(counters[case["vocab"]], case) for case in map(json.loads, lines)]


def assemble(counter, case, compat):
    segments = [
        tally.Segment(s["role"], s["priority"], b64decode(s["base64"]), s["pool"], s["score"]) for s in case["segments"]
    ]
    config = tally.FitConfig(counter, case["window"], case["reserve"], case["truncate"], case["pools"], compat=compat)
    return tally.fit_with(config, segments)


@pytest.mark.parametrize(("compat", "suffix"), [(None, ""), ("0.8", "_0_8")])
def test_every_case_gives_the_recorded_report_and_digest(cases, compat, suffix):
    assert len(cases) > 300
    for number, (counter, case) in enumerate(cases, 1):
        plan = assemble(counter, case, compat)
        assert (number, plan.render()) == (number, case["report" + suffix])
        assert (number, plan.render_digest()) == (number, case["digest" + suffix])


def test_every_file_of_the_reference_verifies_and_says_which_rules_matched(cases):
    for counter, case in cases:
        result = tally.verify(case["report_0_8"], case["digest_0_8"], plan=assemble(counter, case, None))
        assert (result.consistent, result.recomputed) == (True, True)
        assert result.plan.config.compat == (None if case["digest"] == case["digest_0_8"] else "0.8")
        assert result.report.render() == case["report_0_8"]


def test_training_gives_the_file_of_the_reference(outside_data):
    documents = json.loads((outside_data / "conformance/train-corpus.json").read_bytes())
    training = tally.train(documents, 280, 2, ["<|endoftext|>"])
    assert fingerprint(tally.render_training(training)) == "b6fe732be81a49f6"


def test_the_sample_vocabulary_is_a_fixed_point(outside_data):
    text = (outside_data / "conformance/sample-vocab.txt").read_text()
    assert tally.render_vocab(tally.parse_vocab(text)) == text
