"""The small model's demonstrator, vocabulary and data."""

import statistics

import pytest

from agentbench.baselines.language.toy.demonstrator import demonstrations
from agentbench.core import registry
from agentbench.core.rng import Rng


def shown(haste, count=200, **arguments):
    env = registry.make("textcraft", arguments)
    return demonstrations(env, env.chat, env.task_ids[:count], haste, Rng("test"))


@pytest.mark.parametrize("rules", ["upstream", "strict"])
def test_the_demonstrator_wins_unless_it_is_hasty(rules):
    # A stack of 64 is too little for some goals.
    lost = {episode.task for episode, _ in shown(0.0, None, rules=rules) if not episode.info["success"]}
    assert lost <= {"blue_ice", "gold_block", "golden_apple", "golden_chestplate", "netherite_block"}
    mixed = shown(0.6, rules=rules)
    assert all(episode.info["success"] for episode, careful in mixed if careful and episode.task not in lost)
    assert 0.05 < statistics.fmean(episode.info["success"] for episode, careful in mixed if not careful) < 0.3


def test_its_text_holds_its_action():
    for episode, _ in shown(0.6, 20):
        assert all(episode.game.chat.action(step.reply.text) == step.reply.action for step in episode.steps)


@pytest.mark.slow
def test_any_text_survives_the_vocabulary_and_its_folder(tmp_path):
    from transformers import AutoTokenizer

    from agentbench.baselines.language.toy.model import make_tokenizer

    make_tokenizer(["<action>get 64 oak logs</action>"]).save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert len(tokenizer("<action>get 64 oak logs</action>")["input_ids"]) == 6
    text = "get 2 bjørk  logs , .\r\n\t木 🪵"
    assert tokenizer.decode(tokenizer(text)["input_ids"]) == text


@pytest.mark.slow
def test_the_first_heads_start_out_looking_back():
    import torch

    from agentbench.baselines.language.toy.model import make_model, make_tokenizer

    before = torch.get_rng_state()
    model = make_model(make_tokenizer([]), seed=0)
    assert torch.equal(before, torch.get_rng_state())
    model.set_attn_implementation("eager")
    attention = model(torch.arange(200)[None], output_attentions=True).attentions[0][0]
    assert all(head.diagonal(-back).min() > 0.9 for back, head in enumerate(attention, 1))


@pytest.mark.slow
def test_the_data_teaches_only_replies_and_keeps_the_recipes_that_they_recite():
    from agentbench.baselines.language.toy.model import make_tokenizer
    from agentbench.baselines.language.toy.sft_data import SFTData
    from tests.baselines.agents.test_sampling import make_policy

    episodes = shown(0.6, 60, depth=1)
    tokenizer = make_tokenizer(message["content"] for episode, _ in episodes for message in episode.messages())
    data = SFTData(make_policy(None, tokenizer, context=2048, max_tokens=64), episodes, Rng("test"))
    for batches in (data.demonstrations(), data.drills()):
        for sequence in next(batches):
            prompt = tokenizer.decode(sequence.ids[: sequence.spans[0].start])
            replies = [tokenizer.decode(sequence.ids[span.start : span.stop]) for span in sequence.spans]
            assert all(reply.endswith(("</action>", "\n")) and "<|" not in reply for reply in replies)
            assert replies[0].partition("\n")[0].removeprefix("craft") + "\n" in prompt
