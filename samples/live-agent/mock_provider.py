"""Stands in for OpenAI on loopback. It asks for one hour of the log after another, until it is sent an error."""

import json
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tally_engine import chat

LAST_HOUR = 12


def reply_to(messages: list[dict]) -> dict:
    newest = messages[-1]
    if errors := [line for line in newest["content"].splitlines() if " ERROR " in line]:
        return {"role": "assistant", "content": f"The log has the cause: {errors[0]}"}
    hour = int(newest.get("tool_call_id", "hour_0").removeprefix("hour_")) + 1
    if hour > LAST_HOUR:
        return {"role": "assistant", "content": "I saw no error in what I was sent."}
    function = {"name": "read_log", "arguments": json.dumps({"hour": hour})}
    return {"role": "assistant", "tool_calls": [{"id": f"hour_{hour}", "type": "function", "function": function}]}


def server(seconds_a_call: float) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            message = reply_to(request["messages"])
            reason = "tool_calls" if "tool_calls" in message else "stop"
            # The bill is tally's own count of what arrived.
            usage = {"prompt_tokens": chat.read_request(request).tokens, "completion_tokens": 20}
            choices = [{"index": 0, "message": message, "finish_reason": reason}]
            time.sleep(seconds_a_call)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"model": request["model"], "choices": choices, "usage": usage}).encode())

        def handle(self) -> None:
            # The agent is stopped if you quit early.
            with suppress(ConnectionError):
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)
