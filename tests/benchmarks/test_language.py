"""One update of the language trainer on a card, with random weights in the shape of Qwen2.5-3B."""

import time

import pytest

SHAPE = {
    "vocab_size": 151_936,
    "hidden_size": 2048,
    "intermediate_size": 11_008,
    "num_hidden_layers": 36,
    "num_attention_heads": 16,
    "num_key_value_heads": 2,
    "tie_word_embeddings": True,
    "max_position_embeddings": 32_768,
}


def alternating(group, context):
    """Random weights win nothing, so the advantages are made up."""
    return [[(-1) ** number] * turns for number, turns in enumerate(group.lengths)]


@pytest.mark.gpu
def test_an_update_at_the_size_of_the_papers(tmp_path, report):
    import torch
    import transformers

    from agentbench.baselines.language.learner import build
    from agentbench.baselines.language.toy.model import make_tokenizer
    from agentbench.baselines.samplers.gumbel_cuda import gumbel_on
    from agentbench.baselines.training.distributed import Distributed
    from agentbench.baselines.training.learner import Setup

    tokenizer = make_tokenizer([])
    with torch.device("cuda"):
        config = transformers.LlamaConfig(**SHAPE, eos_token_id=tokenizer.eos_token_id)
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    options = {"tasks": 16, "max_tokens": 128, "instruction": "", "micro_batch_tokens": 8192}
    choices = {"env_options": {"max_turns": 2}, "options": options, "model": str(tmp_path), "preset": "hpo-3b"}
    learner = build(
        Setup(method=alternating, env="agentbench/TextCraft-v0", seed=0, distributed=Distributed("cuda"), **choices)
    )
    list(learner.begin())
    seconds = []
    for number in (1, 2):
        began = time.perf_counter()
        metrics = learner.update(number, 0.0)
        seconds.append(time.perf_counter() - began)
        print(f"update {number}: {seconds[-1]:.1f} s, {metrics}")

    began = time.perf_counter()
    for position in range(20):
        gumbel_on(torch.device("cuda"), [(0, row, 0, 0, position) for row in range(128)], SHAPE["vocab_size"])
    torch.cuda.synchronize()
    noise = (time.perf_counter() - began) / 20 * 2 * options["max_tokens"]
    card = torch.cuda.get_device_name()
    report(f"3B update on {card}: generated tokens per second", f"{metrics['spent'] / seconds[1]:,.0f}")
    report("3B update: share of its time spent on keyed noise", f"{noise / seconds[1]:.0%}")
    report("3B update: tokens clipped because bfloat16 decoding and scoring differ", f"{metrics['clipped']:.2%}")
    report("3B update: peak memory", f"{torch.cuda.max_memory_allocated() / 2**30:.0f} GiB")
