"""Where publishers put a model's tensors and settings, and what they add that Shoal skips."""

import re

import torch


class Layout:
    """As transformers saves a model. A head for multi-token prediction is one more layer."""

    def unquantized(self, model, saved):
        """The tensors to start from, given those that transformers has saved."""
        return saved

    def tensors(self, tensors, config):
        """The published form of `tensors`, which have been quantised by now."""
        if not config.get("num_nextn_predict_layers"):
            return tensors
        layers = config["num_hidden_layers"]
        head = _under(f"model.layers.{layers - 1}.", tensors) | {
            "embed_tokens.weight": tensors["model.embed_tokens.weight"],
            "eh_proj.weight": _merging_matrix(config),
            "shared_head.head.weight": tensors["lm_head.weight"],
        }
        for norm in ("enorm", "hnorm", "shared_head.norm"):
            head[f"{norm}.weight"] = tensors["model.norm.weight"]
        return tensors | _prefixed(f"model.layers.{layers}.", head)

    def config(self, config):
        return config


class KimiK25(Layout):
    def tensors(self, tensors, config):
        tower = ("vision_tower.encoder.blocks.0.norm0.weight", "mm_projector.pre_norm.weight")
        return _prefixed("language_model.", tensors) | _vision_norms(tower)

    def config(self, config):
        return {"model_type": "kimi_k25", "text_config": config}


class Qwen3Next(Layout):
    def tensors(self, tensors, config):
        full_attention = _under(f"model.layers.{config['full_attention_interval'] - 1}.", tensors)
        head = _prefixed("layers.0.", full_attention) | {"fc.weight": _merging_matrix(config)}
        for norm in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
            head[f"{norm}.weight"] = tensors["model.norm.weight"]
        return tensors | _prefixed("mtp.", head)


class Qwen35(Qwen3Next):
    """The text model beside a vision tower. Only the BF16 releases stack their experts."""

    def __init__(self, stacked):
        self._stacked = stacked

    def unquantized(self, model, saved):
        return model.state_dict() if self._stacked else saved

    def tensors(self, tensors, config):
        wide = ("A_log", "linear_attn.norm.weight")
        text = {
            self._name(name): tensor.float() if name.endswith(wide) else tensor
            for name, tensor in super().tensors(tensors, config).items()
        }
        tower = ("model.visual.blocks.0.norm1.weight", "model.visual.merger.norm.weight")
        return text | _vision_norms(tower)

    def config(self, config):
        text = {key: value for key, value in config.items() if key != "architectures"}
        text["dtype"] = text.pop("torch_dtype")
        whole = {
            "architectures": ["Qwen3_5MoeForConditionalGeneration"],
            "model_type": "qwen3_5_moe",
            "tie_word_embeddings": False,
            "text_config": text,
            "vision_config": {"model_type": "qwen3_5_moe", "depth": 1, "hidden_size": 48},
        }
        if quantization := text.pop("quantization_config", None):
            kept = [self._name(name) for name in quantization["modules_to_not_convert"]]
            whole["quantization_config"] = quantization | {"modules_to_not_convert": kept}
        return whole

    @staticmethod
    def _name(name):
        return re.sub(r"^model\.", "model.language_model.", name)


class DeepseekV4(Layout):
    """The names of DeepSeek's own code, which transformers reads but does not write."""

    # Patterns in the names that transformers has in memory. They apply in this order.
    NAMES = {
        r"^model\.": "",
        "embed_tokens": "embed",
        "lm_head": "head",
        r"hc_head\.hc_": "hc_head_",
        r"(attn|ffn)_hc\.": r"hc_\1_",
        "input_layernorm": "attn_norm",
        "post_attention_layernorm": "ffn_norm",
        "self_attn": "attn",
        "mlp": "ffn",
        "sinks": "attn_sink",
        "q_a_norm": "q_norm",
        r"([qo]_[ab])_proj": r"w\1",
        "kv_proj": "wkv",
        r"compressor\.indexer\.(?:scorer\.)?(wq_b|weights_proj)": r"indexer.\1",
        r"compressor\.indexer": "indexer.compressor",
        r"compressor\.gate_proj": "compressor.wgate",
        r"compressor\.kv_norm": "compressor.norm",
        "position_bias": "ape",
        "e_score_correction_bias": "bias",
        "gate_proj": "w1",
        "down_proj": "w2",
        "up_proj": "w3",
    }

    def unquantized(self, model, saved):
        tensors = {}
        for name, tensor in model.state_dict().items():
            if name.endswith("_proj"):
                tensors |= {f"{module}.weight": w for module, w in unstack_experts(name, tensor)}
            else:
                tensors[name] = tensor.bfloat16() if name.endswith("norm.weight") else tensor
        return tensors

    def tensors(self, tensors, config):
        tensors = {self._name(name): tensor for name, tensor in tensors.items()}
        head = _under("layers.0.", tensors)
        head |= _prefixed("hc_head_", _under("hc_head_", tensors))
        for norm in ("enorm", "hnorm", "norm"):
            head[f"{norm}.weight"] = tensors["norm.weight"]
        head["e_proj.weight"], head["h_proj.weight"] = _merging_matrix(config).chunk(2, dim=1)
        return tensors | _prefixed("mtp.0.", head)

    def _name(self, name):
        for pattern, replacement in self.NAMES.items():
            name = re.sub(pattern, replacement, name)
        return name


def unstack_experts(name, stack):
    """Yields the module of each matrix in a layer's `gate_up_proj` or `down_proj`, and a view."""
    parent, last = name.rsplit(".", 1)
    parts = last.split("_")[:-1]
    for expert, fused in enumerate(stack):
        for part, matrix in zip(parts, fused.chunk(len(parts)), strict=True):
            yield f"{parent}.{expert}.{part}_proj", matrix


def _under(prefix, tensors):
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def _merging_matrix(config):
    """With which a prediction head joins a hidden state and the next token's embedding."""
    return torch.ones(config["hidden_size"], 2 * config["hidden_size"], dtype=torch.bfloat16)


def _vision_norms(names):
    return {name: torch.ones(48, dtype=torch.bfloat16) for name in names}
