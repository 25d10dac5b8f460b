import pytest

from tally_engine import stream

A, B = stream.CallKey(), stream.CallKey(index=1)


def opened(limits=None):
    router = stream.Router(limits)
    router.open(B, "b")
    router.open(A)
    return router


def test_interleaved_calls_complete_and_count_against_the_limits_alone():
    router = opened(stream.Limits(max_total_bytes=24))
    for key, text in [(A, '{"title":"登'), (B, '{"to":"a@b.c"}'), (A, '录失败"}')]:
        router.feed(key, text.encode())
    assert (router.calls, router.open_calls, router.call_count, router.offset(B)) == ([B, A], [B, A], 2, 14)
    assert [router.finish(key)[1].document.text for key in (A, B)] == ['{"title":"登录失败"}', '{"to":"a@b.c"}']


def test_an_unknown_call_raises_when_used_and_is_nothing_when_asked_about():
    router = stream.Router()
    with pytest.raises(stream.UnknownCall):
        router.feed(A, b"1")
    with pytest.raises(stream.UnknownCall):
        router.finish(A)
    assert [ask(A) for ask in (router.is_open, router.is_finished, router.is_failed)] == [False] * 3
    assert [ask(A) for ask in (router.failure, router.offset, router.call_id, router.call_name)] == [None] * 4


def test_opening_again_supplies_what_is_lacking_and_a_conflict_changes_nothing():
    router = opened()
    router.open(A, name="first")
    with pytest.raises(stream.CallNameConflict) as caught:
        router.open(A, "a", "second")
    assert (caught.value.existing, caught.value.incoming, router.call_id(A)) == ("first", "second", None)
    router.open(A, "a")
    with pytest.raises(stream.CallIdConflict):
        router.open(A, "other", "second")
    assert (router.call_id(A), router.call_name(A), router.is_open(A)) == ("a", "first", True)


def test_a_failure_stays_with_its_call():
    router = opened()
    for use in (lambda: router.feed(A, b"[x"), lambda: router.feed(A, b"]"), lambda: router.finish(A)):
        with pytest.raises(stream.ParseFailed) as caught:
            use()
        assert (caught.value.key, caught.value.pos, caught.value.error) == (A, 1, router.failure(A))
        router.open(A)
    assert (router.is_failed(A), router.is_finished(A), router.open_calls) == (True, False, [B])


def test_a_finished_call_cannot_be_revived():
    router = opened()
    router.finish(A, "cancelled")
    router.open(A)
    with pytest.raises(stream.ParseFailed) as caught:
        router.feed(A, b"1")
    assert isinstance(caught.value.error, stream.AlreadyFinished)
    assert (router.is_finished(A), router.is_failed(A)) == (True, False)
