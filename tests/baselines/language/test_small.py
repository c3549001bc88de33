"""The small model's demonstrator, vocabulary and lessons."""

import statistics

import pytest

from agentbench.baselines.language.demonstrator import demonstrations
from agentbench.core import registry
from agentbench.core.rng import Rng


def shown(haste, count=200, **arguments):
    game = registry.make("textcraft", arguments)
    return demonstrations(game, game.task_ids[:count], haste, Rng("test"))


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

    from agentbench.baselines.language.small import make_tokenizer

    make_tokenizer(["<action>get 64 oak logs</action>"]).save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert len(tokenizer("<action>get 64 oak logs</action>")["input_ids"]) == 6
    text = "get 2 bjørk  logs , .\r\n\t木 🪵"
    assert tokenizer.decode(tokenizer(text)["input_ids"]) == text


@pytest.mark.slow
def test_the_first_heads_start_out_looking_back():
    import torch

    from agentbench.baselines.language.small import make_model, make_tokenizer

    before = torch.get_rng_state()
    model = make_model(make_tokenizer([]), seed=0)
    assert torch.equal(before, torch.get_rng_state())
    model.set_attn_implementation("eager")
    attention = model(torch.arange(200)[None], output_attentions=True).attentions[0][0]
    assert all(head.diagonal(-back).min() > 0.9 for back, head in enumerate(attention, 1))


@pytest.mark.slow
def test_lessons_teach_only_replies_and_keep_the_recipes_that_they_recite():
    from agentbench.baselines.language.lessons import Lessons
    from agentbench.baselines.language.small import make_tokenizer
    from agentbench.baselines.models.encoding import Encoder

    episodes = shown(0.6, 60, depth=1)
    tokenizer = make_tokenizer(message["content"] for episode, _ in episodes for message in episode.messages())
    lessons = Lessons(Encoder(tokenizer, context=2048, room=64), episodes, Rng("test"))
    for batches in (lessons.demonstrations(), lessons.drills()):
        for trace in next(batches):
            prompt = tokenizer.decode(trace.ids[: trace.spans[0].start])
            replies = [tokenizer.decode(trace.ids[span.start : span.stop]) for span in trace.spans]
            assert all(reply.endswith(("</action>", "\n")) and "<|" not in reply for reply in replies)
            assert replies[0].partition("\n")[0].removeprefix("craft") + "\n" in prompt
