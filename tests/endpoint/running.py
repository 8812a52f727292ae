"""A running `kvkeep serve --http`, and three ways to talk to it."""

import http.client
import json
import tempfile
import time
from contextlib import contextmanager

import openai
from harness import finish

from kvkeep import ContextClient


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


class Server:
    def __init__(self, process, store):
        self.process = process
        self.address = json.loads(process.stdout.readline())["http"]
        self.token = (store / "token").read_text().strip()
        self.url = f"http://{self.address}/v1"
        direct = openai.DefaultHttpxClient(trust_env=False)
        self.openai = openai.OpenAI(
            base_url=self.url, api_key=self.token, max_retries=0, http_client=direct
        )
        self.grpc = ContextClient(f"unix:{store}/sidecar.sock")

    def connect(self):
        return http.client.HTTPConnection(self.address)

    def send(self, path, body=None, **headers):
        """Gives the connection, with the response still to be read."""
        connection = self.connect()
        data = json.dumps(body) if isinstance(body, dict) else body
        headers = {"Authorization": f"Bearer {self.token}"} | headers
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def fetch(self, path, body=None, **headers):
        response = self.send(path, body, **headers).getresponse()
        return response.status, json.load(response)

    def chat(self, model, *messages, **settings):
        turns = [user(turn) if isinstance(turn, str) else turn for turn in messages]
        return self.openai.chat.completions.create(model=model, messages=turns, **settings)

    def text(self, model, *messages, max_tokens=8, **settings):
        reply = self.chat(model, *messages, max_tokens=max_tokens, **settings)
        return reply.choices[0].message.content

    def metric(self, name):
        lines = self.send("/metrics").getresponse().read().decode().splitlines()
        (value,) = (line.split()[1] for line in lines if line.startswith(f"kvkeep_{name} "))
        return float(value)

    def await_metric(self, name, value):
        """The bound counts tries, so a test that is paused doesn't fail."""
        for _ in range(3000):
            if self.metric(name) == value:
                return
            time.sleep(0.01)
        assert self.metric(name) == value


@contextmanager
def running(kvkeep, *flags, dram="32MiB"):
    """So each test also checks that the server survived it, and stops cleanly."""
    kvkeep.environment.pop("KVKEEP_TOKEN", None)
    command = ["serve", "--dram", dram, "--disk", "256MiB", "--http", "127.0.0.1:0", "--json"]
    with tempfile.TemporaryFile() as log:
        process = kvkeep.start(*command, *flags, stderr=log)
        try:
            yield Server(process, kvkeep.store)
        finally:
            process.terminate()
            finish(process)
