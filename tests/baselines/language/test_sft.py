import gzip
import json
import logging
import shutil

import pytest

import agentbench
from agentbench import DataError, Reply, UsageError
from agentbench.core import registry
from agentbench.core.episode import Episode
from agentbench.rollout.chats.presets import make_chat
from tests.baselines.language.test_learner import distance
from tests.baselines.tiny import tiny_model

pytestmark = pytest.mark.slow

ENV = {"depth": 1, "max_turns": 4}
QUICK = {"updates": 2, "episodes": 2, "dev_tasks": 1, "patience": 1, "max_tokens": 80, "instruction": ""}


@pytest.fixture
def sft(tiny, tmp_path):
    def run(out="sft", model=tiny, env_options=ENV, **options):
        arguments = {"model": model, "device": "cpu", "out": tmp_path / out, "env_options": env_options}
        return agentbench.train("sft", "textcraft", options=QUICK | options, **arguments)

    return run


@pytest.fixture
def taught(tiny):
    """The text of each demonstration's sequences, with its loss in brackets. Nothing is trained."""
    from agentbench.baselines.language.sft.learner import SFTLearner
    from agentbench.baselines.training.distributed import Distributed
    from agentbench.baselines.training.learner import Setup

    def texts(env="textcraft", env_options=ENV, model=tiny, **options):
        options = {"instruction": "", "max_tokens": 150} | options
        fixed = {"method": "sft", "preset": None, "seed": 0, "distributed": Distributed("cpu"), "model": str(model)}
        learner = SFTLearner(Setup(env=registry.resolve(env).id, env_options=env_options, options=options, **fixed))
        list(learner.begin())
        return [[marked(learner._config.source.tokenizer, each) for each in own] for own in learner._examples]

    return texts


def marked(tokenizer, sequence):
    text, end = "", 0
    for span in sequence.spans:
        before, reply = (
            tokenizer.decode(list(sequence.ids[a:b])) for a, b in ((end, span.start), (span.start, span.stop))
        )
        text, end = f"{text}{before}⟦{reply}⟧", span.stop
    return text


def played(out, agent="heuristic", split="train", limit=3, **options):
    arguments = {"env_options": ENV | {"split": split}, "agent_options": options, "limit": limit, "out": out}
    return agentbench.evaluate("textcraft", agent, **arguments).path


def exported(run, **options):
    agentbench.export(run, run.with_suffix(".jsonl"), **options)
    return run.with_suffix(".jsonl")


class Thinker:
    """A model that reasons apart, fumbles its first turn, and then plays as the oracle."""

    privileged = True

    def act(self, turns):
        return [self._reply(turn) for turn in turns]

    def _reply(self, turn):
        text = "Well. " + turn.chat.text(Reply(turn.env.oracle_action() if turn.history else "dance"))
        return Reply(turn.chat.action(text), text=text, reasoning="Hm.", chat_prompt=True)


def test_the_loss_is_that_of_the_replies_and_the_policy_learns_them_under_its_chat(sft, tiny, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    run = played(tmp_path / "run", limit=1)
    options = {"episodes": 1, "learning_rate": 2e-2, "warmup_updates": 2, "system": "Craft."}
    training = sft(demonstrations=run, updates=80, **options)

    (record,) = agentbench.Run.open(run).episodes()
    env = registry.make("textcraft", ENV)
    episode = Episode(env, record.task, chat=env.chat.replace(instruction="", system="Craft."))
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny), AutoTokenizer.from_pretrained(tiny)
    losses = []
    for action in record.actions:
        prompt = tokenizer.encode(
            tokenizer.apply_chat_template(episode.messages(), tokenize=False, add_generation_prompt=True)
        )
        ids = torch.tensor([prompt + tokenizer.encode(f"<action>{action}</action>")])
        logits = model(ids).logits[0, len(prompt) - 1 : -1]
        losses += torch.nn.functional.cross_entropy(logits, ids[0, len(prompt) :], reduction="none").tolist()
        episode.step(action)
    rows = training.rows("train")
    assert rows[0]["loss"] == pytest.approx(sum(losses) / len(losses), rel=1e-4)
    assert (rows[0]["spent"], rows[0]["reply_tokens"]) == (ids.numel(), len(losses))
    assert [rows[at]["learning_rate"] for at in (0, 40, 79)] == pytest.approx([1e-2, 1e-2, 2e-2 / 80])

    start, last = (
        agentbench.Run.open(played(tmp_path / name, training.path / name, limit=1)) for name in ("start", "last")
    )
    assert (start.summary.score.mean, last.summary.score.mean) == (0, 1)
    assert last.configuration.environments[env.id].chat["system"] == "Craft."


def test_an_agent_its_run_and_its_export_teach_the_same(taught, tmp_path):
    run = played(tmp_path / "run", limit=None)
    direct = taught()
    assert len(direct) > 10
    assert all(len(own) == 1 and own[0].endswith("</action>⟧") for own in direct)
    assert taught(demonstrations=run) == taught(demonstrations=exported(run)) == direct
    some = taught(scripted_tasks=3)
    assert len(some) == 3
    assert all(own in direct for own in some)


@pytest.mark.parametrize("chat", [{}, {"layout": "rebuild"}, {"layout": "continue"}, {"window": 1}, {"chat": "react"}])
def test_reasoning_is_taught_and_invalid_turns_are_only_context(taught, tmp_path, chat):
    run = played(tmp_path / "run", Thinker, **chat)
    examples = taught(demonstrations=run, **chat)
    assert taught(demonstrations=exported(run), **chat) == examples != []
    for own in examples:
        replies = [part.partition("⟧")[0] for text in own for part in text.split("⟦")[1:]]
        assert all(reply.startswith("<think>Hm.</think>Well. ") and "dance" not in reply for reply in replies)
        assert replies[-1].endswith("<|end|>" if "chat" in chat else "</action>")
        assert "dance" in own[0]
    assert not any(
        "Hm." in text or "Well." in text for own in taught(demonstrations=run, actions_only=True) for text in own
    )


def test_replies_of_another_chat_are_rewritten_from_a_run_and_refused_from_an_export(taught, tmp_path, caplog):
    run = played(tmp_path / "run", Thinker, chat="react")
    with caplog.at_level(logging.WARNING, "agentbench"):
        assert taught(demonstrations=run) == taught(demonstrations=run, actions_only=True)
    assert "in the form of another chat" in caplog.text
    with pytest.raises(DataError, match=r"row 1: its replies earn 0 here, not 1; give the training the chat options"):
        taught(demonstrations=exported(run))


def test_an_export_s_tool_calls_are_read(tmp_path):
    from agentbench.baselines.language.sft.demonstrations import Demonstrations
    from agentbench.data.report import Report

    run = played(tmp_path / "run", chat="tools")
    env = registry.make("textcraft", ENV)
    source = Demonstrations(str(exported(run)), env, make_chat(env, {"chat": "tools"}))
    digests = [episode.digest for episode in source.episodes(env.task_ids, Report())]
    assert digests == [record.digest for record in agentbench.Run.open(run).episodes()]


@pytest.mark.parametrize("env", ["textcraft", "searchqa", "alfworld", "webshop"])
@pytest.mark.parametrize("preset", [None, "react", "tools"])
def test_what_is_taught_for_a_scripted_agent_plays_its_episode_again(env, preset):
    from agentbench.baselines.language.sft.demonstrations import Demonstrations
    from agentbench.baselines.language.sft.sequences import action_text

    game = registry.make(env, {"split": "train"})
    chat = make_chat(game, {"chat": preset})
    for episode in Demonstrations("heuristic", game, chat).episodes(game.task_ids[:3], None):
        again = episode.branch(0)
        for step in episode.steps:
            again.step(Reply(text=action_text(chat, step.reply, is_valid=True)))
        assert (again.observation, again.info["score"]) == (episode.observation, episode.info["score"])


def test_a_reply_closes_the_reasoning_that_the_template_opens_and_ends_as_the_template_does(taught, tmp_path):
    model, tokenizer = tiny_model()
    tokenizer.chat_template = (
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|system|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|><think>\n{% endif %}"
    )
    model.generation_config.eos_token_id = [tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("<|system|>")]
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    ((text,),) = taught(model=tmp_path, scripted_tasks=1, tag=None, stop=[])
    assert text.count("<think>\n⟦</think>") == text.count("<|system|>⟧") == text.count("⟦") > 1


def test_test_tasks_and_held_out_dev_tasks_are_never_taught(taught, tmp_path):
    run = played(tmp_path / "test", split="test")
    for source in (run, exported(run)):
        with pytest.raises(UsageError, match="leaves no demonstration after skipping 3 episodes of tasks that are not"):
            taught(demonstrations=source)
    # This split has no dev split, so its last tasks choose the checkpoint.
    arguments = ENV | {"split": "agentgym_train"}
    run = agentbench.evaluate("textcraft", "oracle", env_options=arguments, out=tmp_path / "all")
    examples = taught(env_options=arguments, demonstrations=run.path, only_success=False, dev_tasks=7)
    assert len(examples) == len(list(run.episodes())) - 7


def test_demonstrations_are_chosen_by_outcome_and_length(taught, tmp_path):
    arguments = ENV | {"max_turns": 2}
    run = agentbench.evaluate("textcraft", "heuristic", env_options=arguments | {"split": "train"}, out=tmp_path / "a")
    wins = sum(record.success for record in run.episodes())
    everything = taught(env_options=arguments, demonstrations=run.path, only_success=False)
    assert 0 < len(taught(env_options=arguments)) == wins == len(taught(demonstration_turns=2)) < len(everything)
    with pytest.raises(DataError, match=r"does not replay.*this training's other arguments"):
        taught(demonstrations=run.path)
    with pytest.raises(UsageError, match="with a reply over max_tokens=3"):
        taught(max_tokens=3)
    with pytest.raises(UsageError, match="do not fit the context"):
        taught(max_tokens=3, context=9)


def test_an_export_as_people_save_it_is_read_and_a_damaged_one_is_named(taught, tmp_path):
    export = exported(played(tmp_path / "run"))
    text, clean, other = export.read_text(), taught(demonstrations=export), tmp_path / "other"
    lines = [json.loads(line) for line in text.splitlines()]
    for content in (
        text.replace("\n", "\r\n\r\n").encode("utf-16"),
        gzip.compress(json.dumps(lines, indent=1).encode()),
    ):
        other.write_bytes(content)
        assert taught(demonstrations=other) == clean
    other.write_text("".join(json.dumps(line) + "\n" for line in (lines[0], *lines)))
    assert taught(demonstrations=other) == [clean[0], *clean]
    for change, message in (
        ({"agent_spans": [[1, 0, 999]]}, r"row 2.*the span \[1, 0, 999\] lies outside"),
        ({"agent_spans": None}, "row 2.*agent_spans: it should be a valid list"),
        ({"agent_spans": lines[1]["agent_spans"] * 2}, "row 2.*over before its last reply"),
        ({"format": 2}, "needs a newer agentbench"),
    ):
        other.write_text(f"{json.dumps(lines[0])}\n{json.dumps(lines[1] | change)}\n")
        with pytest.raises(DataError, match=message):
            taught(demonstrations=other)


def test_an_interrupted_training_resumes_on_the_same_demonstrations_and_goes_on_with_rl(
    sft, train, tmp_path, monkeypatch
):
    from agentbench.baselines.language.sft.learner import SFTLearner

    def interrupted(self, number, progress):
        if number == 3:
            raise KeyboardInterrupt
        return update(self, number, progress)

    update, options = SFTLearner.update, {"updates": 4, "save_every": 2, "lora_rank": 2, "warmup_updates": 0}
    export = exported(played(tmp_path / "run"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(SFTLearner, "update", interrupted)
        sft("a", demonstrations=export, **options)
    with pytest.raises(UsageError, match="holds a training with demonstrations"):
        sft("a", demonstrations=exported(played(tmp_path / "less", limit=2)), **options)
    moved = shutil.move(export, tmp_path / "moved.jsonl")
    for name in "ab":
        training = sft(name, demonstrations=moved, **options)
    assert distance(tmp_path / "a/last", tmp_path / "b/last") == 0 < distance(tmp_path / "a/last", tmp_path / "a/start")
    assert training.rows("train")[0]["learning_rate"] == 2e-4
    assert distance(train("rl", model=training.path, updates=1).path / "start", training.path) == 0


def first_word(reply):
    return reply.partition(" ")[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": None}, "name one with --model"),
        ({"demonstrations": "heuristc"}, "did you mean 'heuristic'"),
        ({"kl": 0.1}, "no option 'kl'"),
        ({"temperature": 1}, "set dev_temperature"),
        ({"parser": first_word}, "writes the action .* but reads that as"),
    ],
)
def test_mistakes_are_named(sft, options, message):
    with pytest.raises(UsageError, match=message):
        sft(**options)
