import pytest

from tally_engine import stream
from tally_engine.stream import Complete, Container, IncompleteString, JsonPath, Missing, Pending


def preview_of(text):
    return stream.Preview(stream.Parser().feed(text.encode()))


def test_the_tree_grows_with_each_chunk():
    parser, preview, seen = stream.Parser(), stream.Preview(), []
    for chunk in ['{"city":"上', '海","count":', "12}"]:
        for event in parser.feed(chunk.encode()):
            preview.apply(event)
        seen.append((str(preview), preview.lookup(["city"]), preview.lookup(["count"])))
    assert seen == [
        ('{"city":"上…,…}', IncompleteString("上"), Missing()),
        ('{"city":"上海","count":…,…}', Complete("上海"), Pending()),
        ('{"city":"上海","count":12}', Complete("上海"), Complete(stream.Number("12"))),
    ]
    assert (preview.node_count, preview.lookup(), preview.is_empty) == (3, Container("object", True), False)
    preview.clear()
    assert (preview.is_empty, str(preview)) == (True, "<empty>")


@pytest.mark.parametrize(
    ("text", "shown"),
    [("{", "{…}"), ("[[", "[[…],…]"), ('"', "<empty>"), ('{"a":"', '{"a":…,…}'), (r'["\n\"', r'["\n\"…,…]')],
)
def test_the_compact_form(text, shown):
    assert str(preview_of(text)) == shown


def test_children_come_in_arrival_order_and_null_is_complete():
    preview = preview_of('{"z":null,"a":[],"m":')
    assert preview.children() == [("z", Complete(None)), ("a", Container("array", True)), ("m", Pending())]
    assert (preview.children(["z"]), preview.children(["absent"]), preview.node_count) == ([], [], 4)


def test_nesting_deeper_than_pythons_recursion_can_be_shown():
    text = "[" * 1100 + "]" * 1100
    assert str(stream.Preview(stream.Parser(stream.Limits(max_depth=1100)).feed(text.encode()))) == text


@pytest.mark.parametrize(
    ("event", "error"),
    [
        (stream.ValueComplete(JsonPath(["absent", 0]), 0, 1, None), stream.MissingParent),
        (stream.ValueComplete(JsonPath(["list", 2]), 0, 1, None), stream.MissingParent),
        (stream.ArrayEnd(JsonPath(["absent"]), 0, 1), stream.MissingParent),
        (stream.StringDelta(JsonPath(["list"]), 0, 1, "x"), stream.PathConflict),
        (stream.StringDelta(JsonPath(["list", 0]), 0, 1, "x"), stream.PathConflict),
        (stream.KeyComplete(JsonPath(["list", "a"]), 0, 1, "a"), stream.PathConflict),
        (stream.ObjectBegin(JsonPath([0]), 0, 1), stream.PathConflict),
    ],
)
def test_an_event_that_does_not_follow_changes_nothing(event, error):
    preview = preview_of('{"list":["done"')
    with pytest.raises(error) as caught:
        preview.apply(event)
    assert (caught.value.path, str(preview)) == (event.path, '{"list":["done",…],…}')


def test_a_path_may_be_given_as_it_prints():
    events = stream.Parser().feed(rb'{"city": "Oslo", "a.b": [1, {"\"]": null, "0": 2}], "": {"\u00e9": true')
    preview = stream.Preview(events)
    assert preview.lookup("$.city") == preview.lookup("city") == stream.Complete("Oslo")
    assert preview.lookup("$.town") == stream.Missing()
    for event in events:
        assert preview.lookup(str(event.path)) == preview.lookup(event.path) != stream.Missing()
        assert preview.children(str(event.path)) == preview.children(event.path)


@pytest.mark.parametrize("text", ["a.b", "$city", "$.", "$.*", "$[-1]", "$['a']", r'$["\x"]', "/city"])
def test_text_that_is_no_path_is_an_error(text):
    with pytest.raises(stream.InvalidPath, match="is no path"):
        stream.Preview().lookup(text)
