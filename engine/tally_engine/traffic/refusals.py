"""An error of tally's in the shape of the provider's own, so that an SDK shows its message."""

import json

from tally_engine.recordings.exchange import format_at

_GOOGLE_STATUSES = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 404: "NOT_FOUND"}


def error_body(url: str, status: int, problem: str) -> bytes:
    message = f"tally: {problem}"
    kind = "invalid_request_error" if status < 500 else "api_error"
    body: dict[str, object]
    match format_at(url):
        case "anthropic":
            body = {"type": "error", "error": {"type": kind, "message": message}}
        case "gemini":
            body = {
                "error": {"code": status, "message": message, "status": _GOOGLE_STATUSES.get(status, "UNAVAILABLE")}
            }
        case "bedrock-converse":
            body = {"message": message}
        case _:
            body = {"error": {"message": message, "type": kind, "param": None, "code": None}}
    return json.dumps(body).encode()
