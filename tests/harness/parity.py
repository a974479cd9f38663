"""The parity test: Shoal may stray from float32 about as far as transformers' bfloat16 does."""

import torch
import transformers

PERCENTILE_LIMIT = 1.25
MEAN_LIMIT = 2.5  # Wider, because near-ties in a router fill the tail by chance.


def load_model(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)


class Reference:
    """The logprobs that transformers gives to `tokens`. It widens `model` to float32.

    `dequantized` holds, by name, the weights of which `model` has only the nearest bfloat16.
    """

    def __init__(self, model, tokens, dequantized=None):
        # In this order, since narrowing a model would also round its rope frequencies.
        assert model.dtype == torch.bfloat16
        narrow = _score(model, tokens)
        model.float()
        for name, weight in (dequantized or {}).items():
            model.get_parameter(name).data.copy_(weight)
        self.exact = _score(model, tokens)
        allowed = (narrow - self.exact).abs()
        self.limits = {
            "percentile_80": PERCENTILE_LIMIT * allowed.quantile(0.8).item(),
            "mean": MEAN_LIMIT * allowed.mean().item(),
        }

    def excess(self, logprobs):
        """The error of `logprobs` as a multiple of the tighter limit: at most 1 passes."""
        error = (torch.tensor(logprobs) - self.exact).abs()
        percentile = error.quantile(0.8) / self.limits["percentile_80"]
        return max(percentile, error.mean() / self.limits["mean"]).item()


@torch.no_grad()
def swap_busy_experts(model, tokens, layer):
    """Exchanges the weights of the two experts of `layer` that `tokens` use most."""
    (experts,) = (
        module
        for name, module in model.model.layers[layer].named_modules()
        if name.endswith(".experts")
    )
    chosen = []
    with experts.register_forward_pre_hook(lambda _, inputs: chosen.append(inputs[1])):
        _score(model, tokens)
    pair = torch.cat(chosen).flatten().bincount().topk(2).indices
    for weights in experts.parameters():
        weights[pair] = weights[pair.flip(0)]


@torch.no_grad()
def _score(model, tokens):
    ids = torch.tensor(tokens)
    logits = model(ids[None]).logits[0, :-1].float()
    return logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0]
