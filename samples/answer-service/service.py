"""A question-answering service that fits every request with the policy beside it.

It prints the request that it would send: `python service.py "How long does a restore take?"`
"""

import json
import re
import sys
from pathlib import Path

from tally_engine import Policy

HERE = Path(__file__).parent
MANUAL = (HERE / "manual.txt").read_text(encoding="utf-8").splitlines()

policy = Policy.load(HERE / "tally.toml")


def score(question: str, passage: str) -> float:
    """A stand-in for a retriever: the share of the question's longer words that the passage has."""
    words = set(re.findall(r"\w{4,}", question.lower()))
    return sum(word in passage.lower() for word in words) / max(1, len(words))


def build_request(history: list[dict], question: str) -> dict:
    passages = "".join(f'<doc score="{score(question, text):.2f}">{text}</doc>\n' for text in MANUAL)
    system = {"role": "system", "content": "Answer from the documents, in two sentences at most."}
    messages = [system, *history, {"role": "user", "content": f"{passages}\nQuestion: {question}"}]
    return {"model": "gpt-4o", "max_tokens": 200, "messages": messages}


def request_to_send(history: list[dict], question: str) -> dict:
    fitted, _plan = policy.fit(build_request(history, question))
    return fitted


if __name__ == "__main__":
    print(json.dumps(request_to_send([], " ".join(sys.argv[1:])), indent=2))
