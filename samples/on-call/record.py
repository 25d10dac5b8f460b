"""A scripted on-call agent works through six incidents, and its calls are recorded: `python record.py calls.jsonl`.

The script stands in for the model too, so it needs no key, and no usage is recorded. In a real program, the one line to
copy is the call of `policy.fit`.
"""

import json
import random
import sys
from collections.abc import Iterator

from tally_engine import Policy

INSTRUCTIONS = "You are on call for a shop. Read the settings and the logs, mend the cause, and report in one sentence."
SERVICES = ("checkout", "search", "invoices", "stock", "mail", "returns")
TOOLS = {
    "read_file": ("Read a file of the deployment.", "path"),
    "read_log": ("One hour of a service's log.", "service", "hour"),
    "edit_file": ("Replace one line of a file.", "path", "old_string", "new_string"),
    "mcp__calendar__list_events": ("List the events of a calendar between two dates.", "calendar", "start", "end"),
    "mcp__calendar__create_event": ("Create an event, and invite its guests.", "calendar", "title", "start", "guests"),
    "mcp__calendar__delete_event": ("Delete an event, and tell its guests.", "calendar", "event"),
}


def definitions() -> Iterator[dict]:
    for name, (about, *keys) in TOOLS.items():
        parameters = {"type": "object", "properties": {key: {"type": "string"} for key in keys}, "required": keys}
        yield {"type": "function", "function": {"name": name, "description": about, "parameters": parameters}}


def rounds(service: str, chance: random.Random) -> Iterator[tuple[str, dict, str]]:
    """Each tool call that the model would make, and its result."""
    path, limit = f"deploy/{service}.yaml", f"max_connections: {chance.randrange(5, 20)}"
    yield "read_file", {"path": "deploy/index.yaml"}, "\n".join(f"{name}: deploy/{name}.yaml" for name in SERVICES)
    hours = chance.randrange(12, 20)
    read_at = hours - chance.randrange(1, 7)
    for hour in range(hours):
        if hour == read_at:
            yield "read_file", {"path": path}, f"service: {service}\nreplicas: 3\n{limit}\ntimeout_seconds: 30"
        lines = [f"{hour:02}:{minute:02} INFO served in {chance.randrange(40, 900)} ms" for minute in range(60)]
        if hour == hours - 1:
            lines[41] = f"{hour:02}:41 ERROR all connections to the database are in use"
        yield "read_log", {"service": service, "hour": str(hour)}, "\n".join(lines)
    yield "edit_file", {"path": path, "old_string": limit, "new_string": "max_connections: 50"}, "Changed one line."


def main(capture: str) -> None:
    policy, chance = Policy(), random.Random(1)
    for service in SERVICES:
        messages: list[dict] = [
            {"role": "system", "content": INSTRUCTIONS},
            {"role": "user", "content": f"The {service} service failed some requests today. Why?"},
        ]
        request = {"model": "gpt-4.1", "tools": list(definitions()), "messages": messages}
        policy.fit(request, record=capture)
        for number, (tool, arguments, result) in enumerate(rounds(service, chance)):
            function = {"name": tool, "arguments": json.dumps(arguments)}
            call = {"id": f"call_{number}", "type": "function", "function": function}
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
            policy.fit(request, record=capture)


if __name__ == "__main__":
    main(sys.argv[1])
