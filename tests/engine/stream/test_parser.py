import pytest

import tally_engine as tally
from tally_engine import stream
from tally_engine.stream import Expected, LimitKind, Utf8Fault
from tests.engine.stream.feeding import outcome


def said(events):
    return [str(event) for event in events]


def test_each_chunk_gives_what_it_makes_certain():
    parser = stream.Parser()
    assert said(parser.feed('{"city":"上'.encode())) == [
        "ObjectBegin $ [0,1)",
        "KeyComplete $.city [1,7)",
        'StringDelta $.city "上" [8,12)',
    ]
    assert parser.feed(b"") == []
    assert said(parser.feed('海","count":12}'.encode())) == [
        'StringDelta $.city "海" [8,15)',
        'ValueComplete $.city "上海" [8,16)',
        "KeyComplete $.count [17,24)",
        "ValueComplete $.count 12 [25,27)",
        "ObjectEnd $ [27,28)",
    ]
    closing, result = parser.finish()
    assert (closing, result.document.byte_length, parser.offset, parser.is_finished) == ([], 28, 28, True)
    assert result.document.to_value() == {"city": "上海", "count": 12}


def test_only_a_root_number_completes_at_the_end():
    parser = stream.Parser()
    assert parser.feed(b"42") == []
    closing, result = parser.finish()
    assert (said(closing), result.document.text) == (["ValueComplete $ 42 [0,2)"], "42")

    events, result = outcome(['{"count":1'])
    assert (said(events), result.pos) == (["ObjectBegin $ [0,1)", "KeyComplete $.count [1,8)"], 10)
    assert stream.Preview(events).lookup(["count"]) == stream.Pending()

    events, result = outcome(["[1", ",2"])
    assert (said(events), result.pos) == (["ArrayBegin $ [0,1)", "ValueComplete $[0] 1 [1,2)"], 4)
    assert str(stream.Preview(events)) == "[1,…]"


def test_a_literal_does_not_wait_for_a_delimiter():
    assert said(stream.Parser().feed(b"[null")) == ["ArrayBegin $ [0,1)", "ValueComplete $[0] null [1,5)"]


def test_half_a_character_or_escape_is_held_back():
    parser = stream.Parser()
    assert said(parser.feed(b'"a\\ud83d')) == ['StringDelta $ "a" [0,2)']
    assert said(parser.feed(b"\\ude00\xe4\xb8")) == ['StringDelta $ "😀" [0,14)']
    assert said(parser.feed(b"\x8a")) == ['StringDelta $ "上" [0,17)']
    assert said(outcome(['""'])[0]) == ['ValueComplete $ "" [0,2)']


@pytest.mark.parametrize(("text", "value"), [(r'"\ud83d\ude00"', "😀"), (r'"a\u0000b"', "a\0b")])
def test_escapes_are_decoded(text, value):
    events, result = outcome([text])
    assert (events[-1].value, result.document.text) == (value, text)


@pytest.mark.parametrize(
    ("lexeme", "double"), [("-0", 0), ("1E+002", 100), ("9" * 30, 1e30), ("1e999", None), ("1e-999", 0)]
)
def test_a_number_keeps_its_spelling(lexeme, double):
    number = outcome([lexeme])[0][0].value
    assert (number.lexeme, number.to_float()) == (lexeme, double)


@pytest.mark.parametrize("reason", ["truncated", "cancelled"])
@pytest.mark.parametrize("data", [b'{"a":1}', b"42", b'"\xe4'])
def test_an_abnormal_end_aborts_even_a_whole_text(data, reason):
    parser = stream.Parser()
    parser.feed(data)
    assert parser.finish(reason) == ([], stream.Aborted(stream.FinishReason(reason)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", Expected.DOCUMENT),
        ("1.", Expected.REST_OF_NUMBER),
        ("tru", Expected.REST_OF_LITERAL),
        ('"a', Expected.CLOSING_QUOTE),
        ("[1,", Expected.VALUE),
        ("{", Expected.KEY_OR_END),
        ('{"a"', Expected.COLON),
        ('{"a":1 ', Expected.COMMA_OR_OBJECT_END),
        ('{"a":1,', Expected.KEY),
        ("[true", Expected.COMMA_OR_ARRAY_END),
        ('"\\', Expected.REST_OF_ESCAPE),
        ('"\\u00', Expected.REST_OF_UNICODE_ESCAPE),
        ('"\\ud83d', Expected.REST_OF_SURROGATE_PAIR),
    ],
)
def test_an_unfinished_text_says_what_it_lacks(text, expected):
    assert outcome([text])[1] == stream.Incomplete(len(text), expected)


@pytest.mark.parametrize(
    ("data", "kind", "pos", "fields"),
    [
        (b"01", stream.InvalidNumber, 1, {"lexeme": "01"}),
        (b"[1.]", stream.InvalidNumber, 3, {"lexeme": "1."}),
        (b"1.2.3", stream.InvalidNumber, 3, {"lexeme": "1.2."}),
        (b"[1,]", stream.InvalidSyntax, 3, {"expected": Expected.VALUE, "found": ord("]")}),
        (b"trux", stream.InvalidSyntax, 3, {}),
        (b"[truex]", stream.InvalidSyntax, 5, {}),
        (b"\xef\xbb\xbf{}", stream.InvalidSyntax, 0, {}),
        (b"truex", stream.TrailingContent, 4, {}),
        (b"1x", stream.TrailingContent, 1, {}),
        (b"{} {}", stream.TrailingContent, 3, {}),
        (rb'{"a":1,"\u0061":2}', stream.DuplicateKey, 14, {"key": "a", "path": ()}),
        (rb'"\x"', stream.InvalidEscape, 2, {}),
        (b'"a\nb"', stream.InvalidEscape, 2, {}),
        (rb'"\u12g4"', stream.InvalidUnicodeEscape, 5, {}),
        (rb'"\ud800"', stream.InvalidUnicodeEscape, 7, {}),
        (rb'"\udc00"', stream.InvalidUnicodeEscape, 6, {}),
        (rb'"\ud800\u0041"', stream.InvalidUnicodeEscape, 12, {}),
        (b'"\xe4"', stream.InvalidUtf8, 1, {"kind": Utf8Fault.INVALID_CONTINUATION}),
        (b'"\xe4', stream.InvalidUtf8, 1, {"kind": Utf8Fault.INVALID_CONTINUATION}),
        (b'"\xc0', stream.InvalidUtf8, 1, {"kind": Utf8Fault.INVALID_LEAD_BYTE}),
        (b'"\xe0\x80\x80', stream.InvalidUtf8, 1, {"kind": Utf8Fault.OVERLONG_ENCODING}),
        (b'"\xed\xa0\x80', stream.InvalidUtf8, 1, {"kind": Utf8Fault.SURROGATE_CODE_POINT}),
        (b'"\xf4\x90\x80\x80', stream.InvalidUtf8, 1, {"kind": Utf8Fault.OUT_OF_RANGE}),
    ],
)
def test_each_fault_has_its_name_and_offset(data, kind, pos, fields):
    for chunks in ([data], [bytes([byte]) for byte in data]):
        error = outcome(chunks)[1]
        assert (type(error), error.pos, {name: getattr(error, name) for name in fields}) == (kind, pos, fields)
        assert isinstance(error, tally.TallyError)
        assert str(error).startswith(f"byte {pos}: ")


@pytest.mark.parametrize(
    ("text", "limits", "kind", "pos"),
    [
        ("[[[[1]]]]", {"max_depth": 3}, LimitKind.DEPTH, 3),
        ("[1,2,3]", {"max_nodes": 3}, LimitKind.NODES, 5),
        ('{"a":"123"}', {"max_token_bytes": 4}, LimitKind.TOKEN_BYTES, 9),
        ("12345", {"max_token_bytes": 4}, LimitKind.TOKEN_BYTES, 4),
        ("true", {"max_total_bytes": 3}, LimitKind.TOTAL_BYTES, 3),
        ("[[", {"max_depth": 1, "max_nodes": 1}, LimitKind.NODES, 1),
        ("[!", {"max_nodes": 1}, LimitKind.NODES, 1),
        ("trux", {"max_token_bytes": 3}, LimitKind.TOKEN_BYTES, 3),
        ('"a\\x', {"max_token_bytes": 3}, LimitKind.TOKEN_BYTES, 3),
    ],
)
def test_a_limit_refuses_the_first_byte_over_it(text, limits, kind, pos):
    with pytest.raises(stream.LimitExceeded) as caught:
        stream.Parser(stream.Limits(**limits)).feed(text[: pos + 1].encode())
    for error in (caught.value, outcome([text], **limits)[1]):
        assert (error.kind, error.pos, error.allowed, error.actual) == (kind, pos, limits[kind], limits[kind] + 1)


def test_a_limit_may_be_reached_and_an_earlier_fault_wins():
    assert isinstance(outcome(["[[[1]]]"], max_depth=3, max_nodes=4, max_total_bytes=7)[1], stream.Completed)
    assert isinstance(outcome(['{"a":"12"}'], max_token_bytes=4)[1], stream.Completed)
    error = outcome(["!xxx"], max_total_bytes=3)[1]
    assert (type(error), error.pos) == (stream.InvalidSyntax, 0)
    with pytest.raises(stream.InvalidLimits, match="max_depth"):
        stream.Limits(max_depth=0)


def test_an_error_carries_the_events_before_it_and_ends_the_parser():
    failed, finished = stream.Parser(), stream.Parser()
    with pytest.raises(stream.InvalidEscape) as caught:
        failed.feed(rb'["ab\x')
    assert said(caught.value.events) == ["ArrayBegin $ [0,1)", 'StringDelta $[0] "ab" [1,4)']
    finished.feed(b'"a')
    finished.finish()
    for parser in (failed, finished):
        with pytest.raises(stream.AlreadyFinished, match="feed"):
            parser.feed(b"1")
        with pytest.raises(stream.AlreadyFinished, match="finish"):
            parser.finish()


def test_only_the_parser_makes_a_document():
    with pytest.raises(TypeError):
        stream.Document("{}", 2)


def test_odd_keys_are_quoted_in_paths():
    assert str(stream.JsonPath(["items", 0, "a.b", "", "0"])) == '$.items[0]["a.b"][""]["0"]'


def test_the_valid_documents_of_json_test_suite(outside_data):
    results = {path.name: outcome([path.read_bytes()])[1] for path in (outside_data / "json-valid").glob("y_*")}
    refused = {name: type(result) for name, result in results.items() if not isinstance(result, stream.Completed)}
    assert len(results) > 90
    assert refused == dict.fromkeys(
        ["y_object_duplicated_key.json", "y_object_duplicated_key_and_value.json"], stream.DuplicateKey
    )
