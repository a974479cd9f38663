"""Keeps streams running against a server, and checks every bit that they get."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from harness.server import PATIENCE, wait_until

STREAMS = 16


def request_of(index):
    """Half are greedy and half seeded, and their lengths fall on both sides of a KV page."""
    draw = random.Random(index)
    return {
        "prompt": [draw.randrange(900) for _ in range(draw.randrange(5, 150))],
        "max_tokens": draw.randrange(300, 600),
        "temperature": index % 2,
        "frequency_penalty": 0.1 * (index % 3),
        "seed": index,
        "logprobs": 0,
        "ignore_eos": True,
        "return_token_ids": True,
        "stream": True,
    }


def stream(server, body):
    """Yields each token with its logprob."""
    with closing(HTTPConnection(urlsplit(server.url).netloc, timeout=PATIENCE)) as connection:
        headers = {"Content-Type": "application/json"} | server.client.auth_headers
        connection.request("POST", "/v1/completions", json.dumps(body), headers)
        response = connection.getresponse()
        assert response.status == 200, response.read()
        for line in response:
            if line.startswith(b"data: {"):
                event = json.loads(line[6:])
                assert "error" not in event, event
                (choice,) = event["choices"]
                yield from zip(
                    choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True
                )


def reference_outputs(server, streams=STREAMS, **fields):
    return [list(stream(server, request_of(index) | fields)) for index in range(streams)]


class Traffic:
    """For the length of a `with` block, repeats each request and watches /health.

    Leaving the block lets the streams finish, and fails if any was refused, cut or different.
    """

    def __init__(self, server, expected):
        self._server = server
        self._expected = expected
        self._tokens = [0] * len(expected)
        self._stop = threading.Event()

    def __enter__(self):
        streams = len(self._expected)
        self._pool = ThreadPoolExecutor(streams + 1)
        self._jobs = [self._pool.submit(self._repeat, index) for index in range(streams)]
        self._jobs.append(self._pool.submit(self._watch_health))
        try:
            self.flow()
        except BaseException:
            self._stop.set()
            raise
        return self

    def __exit__(self, kind, error, traceback):
        self._stop.set()
        self._pool.shutdown(wait=not error)
        if not error:
            self._check()

    def flow(self):
        """Waits until every stream has had some more tokens."""
        before = list(self._tokens)
        wait_until(
            lambda: (
                self._check() and all(n > m + 10 for n, m in zip(self._tokens, before, strict=True))
            ),
            "every stream has moved on",
        )

    def _check(self):
        for job in self._jobs:
            if job.done():
                job.result()
        return True

    def _repeat(self, index):
        while not self._stop.is_set():
            length = {"max_tokens": len(self._expected[index])}
            outputs = stream(self._server, request_of(index) | length)
            for got, wanted in zip(outputs, self._expected[index], strict=True):
                assert got == wanted, f"stream {index} differs"
                self._tokens[index] += 1

    def _watch_health(self):
        while not self._stop.wait(0.05):
            assert self._server.get("/health").status_code == 200
