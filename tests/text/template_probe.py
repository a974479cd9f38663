"""Renders chat templates with Shoal's own code."""

import json
import subprocess

from harness.server import PATIENCE, SHOAL


def ask_probe(requests):
    output = subprocess.check_output(
        [SHOAL.with_name("template_probe")],
        input="".join(json.dumps(request, default=str) + "\n" for request in requests).encode(),
        timeout=PATIENCE,
    )
    return [json.loads(line) for line in output.splitlines()]
