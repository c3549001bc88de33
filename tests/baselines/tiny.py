"""Random models of several architectures, which need no download."""

SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
ARCHITECTURES = {
    "llama": {**SIZES, "num_key_value_heads": 1, "attention_dropout": 0.5},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 2},
    "opt": {"hidden_size": 32, "ffn_dim": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "init_std": 0.2},
    "mistral": {**SIZES, "num_key_value_heads": 2, "sliding_window": 12},
    "gemma2": {**SIZES, "num_key_value_heads": 2, "head_dim": 16, "final_logit_softcapping": 2.0},
    "lfm2": {**SIZES, "num_key_value_heads": 2, "layer_types": ["conv", "full_attention"]},
}


def tiny_model(kind="llama", seed=0):
    """A model and its tokenizer. One token in twelve holds a line feed."""
    import torch
    import transformers

    from agentbench.baselines.language.toy.model import make_tokenizer

    tokenizer = make_tokenizer(["<do>up stop</do> Count at of <action>get craft inventory</action>"])
    tokenizer.add_tokens([f"{number}!\n" for number in range(24)])
    special = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), initializer_range=0.2, **special, **ARCHITECTURES[kind]
    )
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(config).eval(), tokenizer


def save_tiny(folder, **choices):
    for part in tiny_model(**choices):
        part.save_pretrained(folder)
    return folder
