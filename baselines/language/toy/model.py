"""The small model that `train` makes when it is given none: a Llama with a vocabulary of the environment's words."""

from collections import Counter
from collections.abc import Iterable

import tokenizers
import torch
import transformers
from tokenizers import pre_tokenizers
from transformers import LlamaForCausalLM, PreTrainedTokenizerBase

CONTEXT = 2048
CHAT: dict[str, object] = {"instruction": "", "skills": {"": "Careful."}}
"""The model's chat fields. It knows no English, so it gets no instruction.

Its skill text is the word that stands before careful demonstrations.
"""

_WORDS = 2000
_WORD = r"</?\w+>|[ _:]?[A-Za-z]+| ?[0-9]+|[\s\S]"
_END, _ROLES = "<|end|>", ("<|system|>", "<|user|>", "<|assistant|>")
_TEMPLATE = (
    "{% for message in messages %}<|{{ message.role }}|>{{ message.content }}{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def make_tokenizer(texts: Iterable[str]) -> PreTrainedTokenizerBase:
    """A tokenizer with a token for each common word of the texts. Any other text is spelled in bytes."""
    splitter = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(_WORD), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    counts = Counter(word for text in dict.fromkeys(texts) for word, _ in splitter.pre_tokenize_str(text))
    common = [word for word, _ in counts.most_common(_WORDS)]
    pieces = dict.fromkeys([_END, *_ROLES, *sorted(pre_tokenizers.ByteLevel.alphabet()), *common])
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], ignore_merges=True))
    backend.pre_tokenizer, backend.decoder = splitter, tokenizers.decoders.ByteLevel()
    backend.add_special_tokens([_END, *_ROLES])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=_END, chat_template=_TEMPLATE, model_max_length=CONTEXT
    )


def make_model(tokenizer: PreTrainedTokenizerBase, seed: int) -> LlamaForCausalLM:
    """A model with fresh weights, on the CPU."""
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=96,
        intermediate_size=192,
        num_hidden_layers=3,
        num_attention_heads=3,
        attention_bias=True,
        tie_word_embeddings=True,
        initializer_range=0.05,
        max_position_embeddings=CONTEXT,
        rope_parameters={"rope_type": "default", "rope_theta": 100_000.0},
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed % 2**63)
        model = LlamaForCausalLM(config)
        _look_back(model)
    model.eval()
    return model


def _look_back(model: LlamaForCausalLM) -> None:
    """Start head `j` of the first layer out attending to the token `j` places back, through its biases alone.

    Copying from the prompt needs such heads. Training from random weights does not find them within a laptop's minutes.
    """
    heads, frequencies = model.config.num_attention_heads, model.get_buffer("model.rotary_emb.inv_freq")
    attention = dict(model.get_submodule("model.layers.0.self_attn").named_parameters())
    size = (frequencies > 0.05) * (10 * (model.config.hidden_size // heads) ** 0.5) ** 0.5
    angles = torch.arange(1, heads + 1)[:, None] * frequencies
    attention["k_proj.bias"].copy_(torch.cat([size, 0 * size]).repeat(heads))
    attention["q_proj.bias"].copy_(torch.cat([size * angles.cos(), -size * angles.sin()], dim=1).flatten())
    attention["k_proj.weight"].mul_(0.1)
    attention["q_proj.weight"].mul_(0.1)
