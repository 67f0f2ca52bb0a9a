"""An OpenAI-compatible server on loopback. Its routes and errors are those of llama-server and Ollama."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def passage_in(body):
    """Return the text that a request asks about, or nothing if it asks for questions to decline."""
    return body["messages"][-1]["content"].partition("Text: ")[2].partition("\n")[0]


def two_questions(body):
    if not (text := passage_in(body)):
        return "Where is the nearest volcano?\nWho tunes the harpsichord?"
    words = text.rstrip(".").split()
    return f"What about {' '.join(words[:4])}?\nWhy is it {' '.join(words[-3:])}?"


def error(status, message, **headers):
    return status, headers, json.dumps({"error": {"code": status, "message": message}})


@contextmanager
def teacher_at(reply=two_questions, route="/v1/chat/completions"):
    """`reply` takes a request's body, and returns the answer's text, or a status with headers and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append((self.path, self.headers.get("Authorization"), body))
            answer = reply(body) if self.path.partition("?")[0] == route else (404, {}, "404 page not found")
            if not isinstance(answer, tuple):
                message = {"role": "assistant", "content": answer}
                answer = 200, {}, json.dumps({"choices": [{"index": 0, "message": message}]})
            status, headers, text = answer
            with suppress(OSError):  # The client has left.
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(text.encode())}).items():
                    self.send_header(name.replace("_", "-"), str(value))
                self.end_headers()
                self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
