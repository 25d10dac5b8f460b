"""A fit that knows the provider's count of the previous call."""

import pytest

import tally_engine as tally
from tally_engine import Policy, chat
from tests.engine.chat.stories import LONG, anthropic


def call(rounds):
    return anthropic([("Go.", [[f"{number} {LONG}"] for number in range(rounds)], None)])


def estimate(request):
    return chat.read_request(request).tokens


@pytest.mark.parametrize("scale", [0.85, 1.2])
def test_only_what_was_added_is_estimated(scale):
    billed, added = round(estimate(call(9)) * scale), estimate(call(10)) - estimate(call(9))
    policy = Policy(window=20_000)
    plan, blind = policy.fit(call(10), last_input=billed).plan, policy.fit(call(10)).plan
    assert plan.used == plan.demand == billed + added
    assert 0 < plan.config.margin <= added // 10 + 1 < blind.config.margin
    assert tally.verify(plan.render(), plan.render_digest()).ok


@pytest.mark.parametrize("scale", [0.85, 1.2])
@pytest.mark.parametrize("preset", ["agent", "drop-oldest"])
def test_a_loop_stays_within_the_limit_by_the_providers_count(preset, scale):
    policy, last, bills = Policy.load(preset), {}, []
    for rounds in range(2, 30):
        fitted, plan = policy.fit(call(rounds), limit=4000, **last)
        bills.append(round(estimate(fitted) * scale))
        last = {"last_input": bills[-1], "last_plan": plan}
        assert rounds == 2 or abs(plan.used - bills[-1]) < 70
        assert tally.verify(plan.render(), plan.render_digest()).ok
    assert 3700 < max(bills) < 4070


@pytest.mark.parametrize(
    ("limit", "billed", "why"), [(20_000, 12, "cached tokens included"), (1500, 1400, "pass last_plan too")]
)
def test_a_count_that_cannot_be_of_the_previous_call_is_not_used(limit, billed, why):
    policy = Policy(limit=limit)
    with pytest.warns(tally.TallyWarning, match=why):
        assert policy.fit(call(10), last_input=billed).request == policy.fit(call(10)).request


def test_plain_segments_take_no_bill():
    with pytest.raises(tally.ConfigError, match="needs a request"):
        Policy().fit([tally.middle("note", "text")], last_input=5)
