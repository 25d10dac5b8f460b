"""One short run of an agent, as each format records it."""

import base64
import gzip
import json

import yaml

from tests.engine.chat.log_writers import lines

MODEL = "gpt-4o"
URL = "https://api.example.test/v1/chat/completions?key=SECRET"
TOOL = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
_CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Köln"}'}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Weather in Köln?"},
    {"role": "assistant", "content": None, "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "Rain."},
]
REQUESTS = [{"model": MODEL, "tools": [TOOL], "messages": MESSAGES[:size]} for size in (2, 4)]
BILLS = [50, 80]
SECONDS = [1_767_225_600, 1_767_225_601]
TIMES = ["2026-01-01T00:00:00Z", "2026-01-01T00:00:01Z"]
RESPONSES = [
    {
        "model": MODEL,
        "usage": {"prompt_tokens": n, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 20}},
    }
    for n in BILLS
]
_PARTS = [
    {"role": "user", "parts": [{"type": "text", "content": "Weather in Köln?"}]},
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "c1", "name": "weather", "arguments": {"city": "Köln"}}],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "Rain."}]},
]


def pretty(value):
    return json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n"


def har_entry(request, response=None, url=URL, method="POST", time=TIMES[0], status=200):
    packed = base64.b64encode(gzip.compress(json.dumps(response).encode(), mtime=0)).decode()
    text = request if isinstance(request, str) else json.dumps(request)
    return {
        "startedDateTime": time,
        "request": {"method": method, "url": url, "postData": {"text": text}},
        "response": {"status": status, "content": {"encoding": "base64", "text": packed}},
    }


def har_of(*entries):
    return pretty({"log": {"version": "1.2", "creator": {"name": "test"}, "entries": entries}})


def har():
    entries = [har_entry(*call, time=time) for *call, time in zip(REQUESTS, RESPONSES, TIMES, strict=True)]
    return har_of(har_entry("", url="https://example.test/", method="GET"), *reversed(entries))


def _cassette(body):
    return {
        "interactions": [
            {
                "request": {"method": "POST", "uri": URL, "body": json.dumps(request)},
                "response": {"status": {"code": 200}, "body": {"string": body(json.dumps(response))}},
            }
            for request, response in zip(REQUESTS, RESPONSES, strict=True)
        ],
        "version": 1,
    }


def vcr():
    return yaml.dump(_cassette(lambda text: gzip.compress(text.encode()))).encode()


def vcr_json():
    return pretty(_cassette(str))


def batch():
    bodies = [("/v1/embeddings", {"model": "e", "input": "x"}), *(("/v1/chat/completions", r) for r in REQUESTS)]
    return lines({"custom_id": "a", "method": "POST", "url": url, "body": body} for url, body in bodies)


def litellm():
    return lines(
        {
            "call_type": "acompletion",
            "startTime": time,
            "model": MODEL,
            "messages": request["messages"],
            "response": response,
            "model_parameters": {"tools": [TOOL], "api_key": "SECRET"},
        }
        for request, response, time in zip(REQUESTS, RESPONSES, SECONDS, strict=True)
    )


def langfuse():
    generations = [
        {
            "traceId": "t",
            "startTime": time,
            "type": "GENERATION",
            "level": "DEFAULT",
            "model": MODEL,
            "input": json.dumps({"messages": request["messages"], "tools": [TOOL]}),
            "usageDetails": {"input": bill - 20, "input_cached_tokens": 20, "output": 7, "total": bill + 7},
        }
        for request, bill, time in zip(REQUESTS, BILLS, TIMES, strict=True)
    ]
    return pretty({"trace": {"projectId": "p"}, "observations": generations[::-1]})


def trace(spans):
    """What the OpenTelemetry SDK exports for spans with these attributes. The last one ends first."""
    from google.protobuf.json_format import MessageToDict
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("agent", attributes={"gen_ai.operation.name": "invoke_agent"}):
        for number, attributes in reversed(list(enumerate(spans))):
            tracer.start_span("chat", attributes=attributes, start_time=(SECONDS[0] + number) * 10**9).end()
    return MessageToDict(encode_spans(exporter.get_finished_spans()))


def gen_ai():
    spans = [
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": MODEL,
            "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Be brief."}]),
            "gen_ai.input.messages": json.dumps(_PARTS[:size]),
            "gen_ai.tool.definitions": json.dumps([{"type": "function", **TOOL["function"]}]),
            "gen_ai.usage.input_tokens": bill,
            "gen_ai.usage.cache_read.input_tokens": 20,
            "gen_ai.usage.output_tokens": 7,
        }
        for size, bill in zip((1, 3), BILLS, strict=True)
    ]
    return lines([trace(spans)])


def open_inference():
    spans = []
    for request, bill in zip(REQUESTS, BILLS, strict=True):
        span = {
            "openinference.span.kind": "LLM",
            "llm.model_name": MODEL,
            "llm.tools.0.tool.json_schema": json.dumps(TOOL),
        }
        span |= {"llm.token_count.prompt": bill, "llm.token_count.completion": 7}
        span["llm.token_count.prompt_details.cache_read"] = 20
        for index, message in enumerate(request["messages"]):
            fields = {key: value for key, value in message.items() if isinstance(value, str)}
            if "tool_calls" in message:
                fields["tool_calls.0.tool_call.id"] = "c1"
                fields |= {f"tool_calls.0.tool_call.function.{k}": v for k, v in _CALL["function"].items()}
            span |= {f"llm.input_messages.{index}.message.{key}": value for key, value in fields.items()}
        spans.append(span)
    return pretty(trace(spans))


#: Each writer, with the format that it writes.
WRITERS = {
    har: "har",
    vcr: "vcr",
    vcr_json: "vcr",
    batch: "batch",
    litellm: "litellm",
    langfuse: "langfuse",
    gen_ai: "otlp",
    open_inference: "otlp",
}


def chat_of(*texts, **fields):
    """A request in which the user and the model take turns."""
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    return {"model": MODEL, "messages": messages, **fields}
