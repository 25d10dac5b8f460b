"""A small agent on the OpenAI SDK, which knows nothing of tally. It reads a service's logs to explain an outage."""

import json

from openai import OpenAI

INSTRUCTIONS = "You are on call for a shop. Read the logs that you need, one hour at a time, and then name the cause."
READ_LOG = {
    "name": "read_log",
    "description": "One hour of the checkout service's log.",
    "parameters": {"type": "object", "properties": {"hour": {"type": "integer"}}, "required": ["hour"]},
}


def read_log(hour: int) -> str:
    lines = [f"{hour:02}:{minute:02} INFO order {hour * 60 + minute} paid in {80 + minute} ms" for minute in range(60)]
    if hour == 9:
        lines[41] = "09:41 ERROR the certificate of payments.internal has expired"
    return "\n".join(lines)


def main() -> None:
    client = OpenAI()
    messages = [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": "Some payments failed this morning. Why?"},
    ]
    while True:
        tools = [{"type": "function", "function": READ_LOG}]
        reply = client.chat.completions.create(model="gpt-4o", messages=messages, tools=tools).choices[0].message
        messages.append(reply)
        if not reply.tool_calls:
            print(reply.content)
            return
        for call in reply.tool_calls:
            print(f"read_log {call.function.arguments}", flush=True)
            result = read_log(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


if __name__ == "__main__":
    main()
