"""An error in the form that OpenAI's clients read."""

from typing import Any

from starlette.responses import JSONResponse


class Refusal(Exception):
    """Clients repeat a request after a 429 or a 5xx, so what can never succeed gets another status."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        # A message may quote the request, and JSON can spell half of a character.
        self.message = message.encode(errors="backslashreplace").decode()

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> JSONResponse:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(self.status)
        return JSONResponse(self.body(), self.status, headers)
