"""The most that the cores allow: each step is as slow as its reads or as its arithmetic."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from subprocess import PIPE
from typing import Any

from contenders import SHOAL
from workloads import Workload

# The bits of a weight, with its scales: in an expert, and elsewhere.
BITS = {"bf16": (16, 16), "int8": (8.25, 8.25), "int4": (4.5, 8.25)}


Meter = Callable[[int], list[dict[str, float]]]


@contextmanager
def meter(program: str, *arguments: str) -> Iterator[Meter]:
    """Keeps a measuring program ready, to take any number of readings on demand."""
    command = [str(SHOAL.with_name(program)), *arguments]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE) as process:

        def read(count: int) -> list[dict[str, float]]:
            assert process.stdin and process.stdout
            process.stdin.write(b"\n" * count)
            process.stdin.flush()
            return [json.loads(process.stdout.readline()) for _ in range(count)]

        yield read


def measure_ceilings() -> dict[str, float]:
    with meter("ceilings") as read:
        readings = read(12)
    return {key: max(reading[key] for reading in readings) for key in readings[0]}


@dataclass(frozen=True, eq=False)
class Reference:
    """A model's sizes, and the experts that it gives each token of some prose."""

    config: Any
    routes: Any  # By token, layer and choice.

    @cache  # noqa: B019 (there is one, and it lasts)
    def touched_experts(self, rows: int) -> float:
        """In all layers, for that many tokens from far apart."""
        gap = max(1, len(self.routes) // rows)
        samples = [self.routes[first::gap][:rows] for first in range(min(gap, 16))]
        layers = range(self.config.num_hidden_layers)
        return sum(len(s[:, layer].unique()) for s in samples for layer in layers) / len(samples)


@dataclass(frozen=True)
class Roofline:
    model: Reference
    precision: str
    ceilings: dict[str, float]

    def step_bytes(self, rows: int, keys_read: float) -> float:
        expert_bits, dense_bits = BITS[self.precision]
        experts = self.model.touched_experts(rows) * self._expert * expert_bits / 8
        cached = 2 * self._layers * self.model.config.num_key_value_heads * self._head_size
        return float(experts + (self._dense + self._head) * dense_bits / 8 + 2 * cached * keys_read)

    def tokens_per_second(self, load: Workload) -> float:
        """With one step for the prompts of all streams, and then one for each further token."""
        prompts = load.streams * load.prompt
        seconds = self._seconds(prompts, load.streams, 0, prompts * (load.prompt + 1) / 2)
        for context in range(load.prompt + 1, load.prompt + load.output):
            keys = load.streams * context
            seconds += self._seconds(load.streams, load.streams, keys, keys)
        return load.tokens / (seconds * load.requests / load.streams)

    def _seconds(self, rows: int, sampled: int, keys_read: float, keys_seen: float) -> float:
        config = self.model.config
        routed = self._layers * config.num_experts_per_tok * self._expert
        products = rows * (routed + self._dense) + sampled * self._head
        attention = 2 * keys_seen * self._layers * config.num_attention_heads * self._head_size
        peak = self.ceilings["bf16" if self.precision == "bf16" else "integer"]
        arithmetic = products / peak + attention / self.ceilings["bf16"]
        return float(max(arithmetic, self.step_bytes(rows, keys_read) / self.ceilings["bytes"]))

    @property
    def _layers(self) -> int:
        return int(self.model.config.num_hidden_layers)

    @property
    def _head_size(self) -> int:
        config = self.model.config
        return int(
            getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        )

    @property
    def _expert(self) -> int:
        config = self.model.config
        inner = getattr(config, "moe_intermediate_size", config.intermediate_size)
        return int(3 * config.hidden_size * inner)

    @property
    def _dense(self) -> int:
        config = self.model.config
        heads = config.num_attention_heads + config.num_key_value_heads
        return int(self._layers * 2 * heads * self._head_size * config.hidden_size)

    @property
    def _head(self) -> int:
        return int(self.model.config.vocab_size * self.model.config.hidden_size)
