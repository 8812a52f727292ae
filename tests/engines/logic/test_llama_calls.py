"""How kvkeep.llama_cpp reaches its server, with a double in llama-server's place."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from kvkeep import llama_cpp


class Double(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/completion":
            self.server.may_answer.wait()
        replies = {
            "/props": {"model_path": __file__},
            "/completion": {"content": "Biscuit", "timings": {"cache_n": 1}},
        }
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(replies.get(self.path, [])).encode())

    do_POST = do_GET


@pytest.fixture
def server(monkeypatch):
    about = SimpleNamespace(ids=[7], placeholders=True, question_ids=lambda *_: [8])
    monkeypatch.setattr(llama_cpp, "read_slot", lambda path: about)
    monkeypatch.setattr(llama_cpp, "check_gguf", lambda description, path: None)
    with ThreadingHTTPServer(("127.0.0.1", 0), Double) as double:
        double.url = f"http://127.0.0.1:{double.server_port}"
        double.paths, double.may_answer = [], threading.Event()
        threading.Thread(target=double.serve_forever, args=[0.01]).start()
        yield double
        double.may_answer.set()
        double.shutdown()


def test_a_silent_server_times_out_by_name(server):
    context = llama_cpp.Context("slot", list, server.url, timeout=1)
    with pytest.raises(TimeoutError, match=f"{server.url}/completion .* within 1 s"):
        context.ask("Who?")
    server.may_answer.set()
    assert context.ask("Who?")["content"] == "Biscuit"


def test_no_proxy_gets_the_key_or_the_question(server, monkeypatch):
    # The double is the proxy too, and as that it would be sent whole URLs.
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setattr("urllib.request._opener", None)  # It has read the environment before.
    server.may_answer.set()
    context = llama_cpp.Context("slot", list, server.url, api_key="secret")
    assert context.ask("Who?")["content"] == "Biscuit"
    assert all(path.startswith("/") for path in server.paths)
