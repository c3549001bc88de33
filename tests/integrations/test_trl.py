"""A stock GRPOTrainer plays our environments. A tiny random model, held to a few tokens, sometimes wins at Count."""

import functools
import itertools
import runpy
import sys
from types import SimpleNamespace

import gymnasium
import pytest

import agentbench
from agentbench import Episode, UsageError
from agentbench.integrations.trl import grpo_arguments
from agentbench.rollout.driver import rollout
from agentbench.rollout.llm_agent import ReasoningLimitError
from agentbench.rollout.resolve import resolve_agent
from tests.baselines.tiny import tiny_model
from tests.conftest import ROOT
from tests.toy import Count, solve

pytestmark = pytest.mark.slow

END = "<|end|>"
WORDS = ["up</do>", "stop</do>", "up</do>\n", "up", "</do>", "</do", ">", "u", "p", END]
CLOSED = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
REWRITING = CLOSED.replace("{% endif %}", "{{ opener }}{% endif %}")


def tiny(template=CLOSED):
    import torch

    model, tokenizer = tiny_model()
    tokenizer.add_tokens([word for word in WORDS if word not in tokenizer.get_vocab()])
    tokenizer.chat_template = template
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model.config.max_position_embeddings = tokenizer.model_max_length = 16384
    model.config.attention_dropout = 0.0
    for layer in model.model.layers:
        layer.self_attn.attention_dropout = 0.0
    with torch.no_grad():
        model.lm_head.weight.mul_(0.3)
    return model, tokenizer


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Makes a trainer, whose `played` lists what each rollout returned."""
    from trl import GRPOConfig, GRPOTrainer

    monkeypatch.setenv("TRL_EXPERIMENTAL_SILENCE", "1")

    def build(env=None, *, template=CLOSED, group=8, adapter=None, peft_config=None, **config):
        model, tokenizer = tiny(template)
        allowed = tokenizer.convert_tokens_to_ids(WORDS)
        defaults = {
            "num_generations": group,
            "per_device_train_batch_size": 2 * group,
            "per_device_eval_batch_size": 2 * group,
            "generation_kwargs": {"suppress_tokens": [n for n in range(len(tokenizer)) if n not in allowed]},
            "max_steps": 1,
            "logging_steps": 1,
        }
        quiet = {"use_cpu": True, "bf16": False, "save_strategy": "no", "report_to": [], "disable_tqdm": True}
        arguments = grpo_arguments(env or Count(), **{"tasks": ["t0", "t4"], "max_tokens": 3, **(adapter or {})})
        rollout_func, played = arguments.pop("rollout_func"), []
        trainer = GRPOTrainer(
            model,
            args=GRPOConfig(tmp_path, **quiet, **(defaults | config)),
            processing_class=tokenizer,
            peft_config=peft_config,
            rollout_func=lambda *given: played.append(rollout_func(*given)) or played[-1],
            **arguments,
        )
        trainer.played = played
        return trainer

    return build


def chatting(**fields):
    env = Count()
    env.chat = env.chat.replace(**fields)
    return env


def one_batch(trainer):
    """The tensors that TRL would take its loss on."""
    trainer.model.train()
    return trainer._generate_and_score_completions(next(iter(trainer.get_train_dataloader())))


def logprobs(trainer, batch):
    """Of each completion token, as TRL's loss computes them."""
    import torch

    ids, seen = (torch.cat([batch[f"prompt_{part}"], batch[f"completion_{part}"]], 1) for part in ("ids", "mask"))
    with torch.no_grad():
        return trainer._get_per_token_logps_and_entropies(trainer.model, ids, seen, batch["completion_ids"].size(1))[0]


def spans(mask):
    runs = [(flag, len(list(run))) for flag, run in itertools.groupby(mask)]
    ends = itertools.accumulate(size for _, size in runs)
    return [slice(end - size, end) for (flag, size), end in zip(runs, ends, strict=True) if flag]


def spy_on_sampling(trainer):
    """For each prompt that `generate` is given: the tokens that followed, with their log-probabilities."""
    import torch

    generate, drawn = trainer.model.generate, {}

    def spy(input_ids, attention_mask, generation_config, **rest):
        generation_config.return_dict_in_generate = generation_config.output_logits = True
        out = generate(input_ids=input_ids, attention_mask=attention_mask, generation_config=generation_config, **rest)
        new = out.sequences[:, input_ids.size(1) :]
        chances = (torch.stack(out.logits, 1) / generation_config.temperature).log_softmax(-1).gather(2, new[..., None])
        for ids, seen, tokens, chance in zip(input_ids, attention_mask, new, chances[..., 0], strict=True):
            drawn.setdefault(tuple(ids[seen.bool()].tolist()), []).append((tokens.tolist(), chance.tolist()))
        return out.sequences

    trainer.model.generate = spy
    return drawn


@pytest.mark.parametrize(
    ("layout", "template"),
    [("turns", CLOSED), ("continue", CLOSED), ("turns", REWRITING), ("turns", None)],
    ids=["turns", "continue", "rewriting", "plain"],
)
def test_the_mask_covers_exactly_the_sampled_tokens_with_their_log_probabilities(make, layout, template):
    env = chatting(layout=layout)
    trainer = make(env, template=template, temperature=0.7, chat_template_kwargs={"opener": "[think]"})
    drawn, tokenizer = spy_on_sampling(trainer), trainer.processing_class
    batch = one_batch(trainer)
    (played,), trained = trainer.played, logprobs(trainer, batch)
    kinds = set()
    for row, episode in enumerate(played["episode"]):
        ids, mask = batch["completion_ids"][row].tolist(), (batch["tool_mask"] * batch["completion_mask"])[row].tolist()
        masked = iter(spans(mask))
        for step in episode.steps:
            before, said = step.reply.prompt.ids, list(step.reply.completion.ids)
            tokens, chances = next(each for each in drawn[before] if each[0][: len(said)] == said)
            assert set(tokens[len(said) :]) <= {tokenizer.pad_token_id}, "sampling goes on after the reply"
            # Where nothing closes a message, the conversation goes on without the end token.
            unclosed = (layout == "continue" or template is None) and step is not episode.steps[-1]
            if kept := said[:-1] if unclosed and said[-1] == tokenizer.eos_token_id else said:
                span = next(masked)
                assert ((*played["prompt_ids"][row], *ids[: span.start]), ids[span]) == (before, kept)
                assert trained[row, span].tolist() == pytest.approx(chances[: len(kept)], abs=1e-4)
            assert tokenizer.decode(said).removesuffix(END) == step.reply.text
            assert "</do>" not in tokenizer.decode(said[:-1])
            opener = "[think]" if template == REWRITING else ""
            assert step.observation in tokenizer.decode(before)[-40:]
            assert tokenizer.decode(before).endswith(opener)
            kinds |= {"ended" if said[-1] == tokenizer.eos_token_id else "cut" if step.reply.cut_off else "stopped"}
            kinds |= {"respelled"} if tokenizer.encode(tokenizer.decode(said)) != said else set()
            assert len(said) == 3 if step.reply.cut_off else len(said) <= 3
        assert next(masked, None) is None
    assert kinds == {"ended", "cut", "stopped", "respelled"}


@pytest.mark.parametrize(("layout", "template"), [("turns", CLOSED), ("continue", CLOSED), ("turns", None)])
def test_our_trainer_builds_the_same_ids_and_loss_mask_from_the_same_replies(make, layout, template):
    from agentbench.baselines.agents.hf import HFAgent, LocalModelOptions
    from agentbench.baselines.language.loss import make_example

    env = chatting(layout=layout)
    trainer = make(env, template=template)
    one_batch(trainer)
    (played,) = trainer.played
    assert any(step.reply.completion.finish_reason == "end" for each in played["episode"] for step in each.steps[:-1])
    for row, theirs in enumerate(played["episode"]):
        said = [step.reply.completion for step in theirs.steps]
        said = [each._replace(logprobs=[0.0] * len(each.ids)) for each in said]
        sampler = SimpleNamespace(sample=lambda requests, said=said: [said[each.seed[2]] for each in requests])
        options = LocalModelOptions(max_tokens=3, plain=template is None)
        agent = resolve_agent(HFAgent(None, trainer.processing_class, 4096, options, sampler=sampler), env, {})
        (ours,) = rollout(agent, [Episode(env, theirs.task)], raise_errors=True)
        (sequence,) = make_example(ours, [0.0] * len(ours.steps), "token").sequences
        ids = played["prompt_ids"][row] + played["completion_ids"][row]
        mask = [0] * len(played["prompt_ids"][row]) + played["env_mask"][row]
        # TRL's row may end in one more token, outside the loss, which tells it that the episode was not truncated.
        extra = [] if sequence.ids[-1] == trainer.processing_class.eos_token_id else [0]
        assert (ids[: len(sequence.ids)], mask) == (list(sequence.ids), sequence.loss_mask + extra)


def test_an_optimiser_step_favours_the_rewarded_episodes_and_they_replay(make):
    trainer = make(group=32, learning_rate=1e-3, optim="sgd", loss_type="dr_grpo", max_completion_length=200)
    batches, score = [], trainer._generate_and_score_completions

    def keep(rows):
        batch = score(rows)
        batches.append(({name: each.clone() for name, each in batch.items()}, logprobs(trainer, batch)))
        return batch

    trainer._generate_and_score_completions = keep
    trainer.train()
    ((batch, before),), episodes = batches, trainer.played[0]["episode"]
    masks = batch["tool_mask"] * batch["completion_mask"]
    gain = ((logprobs(trainer, batch) - before) * masks).sum(1)
    won = [episode.total_reward == 1 for episode in episodes]
    assert 0 < sum(won) < len(won)
    assert (batch["advantages"] > 0).tolist() == won
    assert gain[won].min() > 0
    assert gain[won].mean() > gain[[not each for each in won]].mean()

    assert [episode.task for episode in episodes] in (32 * ["t0"] + 32 * ["t4"], 32 * ["t4"] + 32 * ["t0"])
    for episode, ids, mask in zip(episodes, batch["completion_ids"], masks, strict=True):
        again = Episode(Count(), episode.task)
        for span in spans(mask.tolist()):
            again.step(again.game.chat.action(trainer.processing_class.decode(ids[span]).removesuffix(END)))
        assert (again.digest, again.total_reward) == (episode.digest, episode.total_reward)
    logged = trainer.state.log_history[0]
    assert logged["reward"] == logged["agentbench/success"] == logged["agentbench/score"] == sum(won) / 64
    assert logged["agentbench/turns"] == sum(len(episode.steps) for episode in episodes) / 64
    refused = [step.reply.action not in ("up", "stop") for episode in episodes for step in episode.steps]
    assert logged["agentbench/invalid_turns"] == sum(refused) / 64
    assert logged["agentbench/out_of_tokens"] == logged["completions/clipped_ratio"] == 0


@pytest.mark.parametrize("limit", ["max_completion_length", "context"])
def test_an_episode_that_runs_out_of_tokens_is_the_one_that_trl_calls_truncated(make, limit):
    trainer = make(group=16, mask_truncated_completions=True, max_completion_length=None if limit == "context" else 30)
    if limit == "context":
        trainer.model.config.max_position_embeddings = 50
    batch = one_batch(trainer)
    (played,) = trainer.played
    done = [episode.done for episode in played["episode"]]
    assert set(done) == {True, False}
    assert batch["completion_mask"].any(1).tolist() == done
    longest = max(map(len, played["completion_ids"]))
    assert longest + len(played["prompt_ids"][0]) <= 50 if limit == "context" else longest <= 30
    assert trainer._metrics["train"]["agentbench/out_of_tokens"] == [done.count(False) / 32]


def scripted(trainer, reply):
    """Makes the trainer's back end go on with `reply(observation)` from wherever the prompt has got to."""
    tokenizer = trainer.processing_class

    def generate(prompts, *_, **__):
        parts = [tokenizer.decode(ids).rpartition("<|assistant|>") for ids in prompts]
        texts = [reply("at " + seen.rpartition("at ")[2][:6]).removeprefix(said) for seen, _, said in parts]
        return [tokenizer.encode(text + END) for text in texts], None, None

    trainer._generate_single_turn = generate
    return trainer.rollout_func(["train/t3"], trainer)


def ponder(seen, words=60):
    return f"<think><do>stop</do>{' so' * words}</think><do>{solve(seen, {})}</do>"


def test_trls_default_length_does_not_bound_an_episode_and_reasoning_is_sampled_past_its_stop_strings(make):
    trainer = make(adapter={"max_tokens": None})
    played = scripted(trainer, ponder)
    (episode,), (ids,), (mask,) = played["episode"], played["completion_ids"], played["env_mask"]
    assert (episode.total_reward, len(ids) > trainer.args.max_completion_length) == (1, True)
    assert [trainer.processing_class.decode(ids[span]) for span in spans(mask)] == [
        ponder(step.observation) for step in episode.steps
    ]


def test_reasoning_that_fills_the_default_limit_is_an_error_and_a_chosen_limit_costs_the_turn(make):
    endless = functools.partial(ponder, words=600)
    with pytest.raises(ReasoningLimitError, match="max_tokens=500"):
        scripted(make(adapter={"max_tokens": None}), endless)
    (episode,) = scripted(make(adapter={"max_tokens": 500}), endless)["episode"]
    assert [step.reply.cut_off for step in episode.steps] == [True] * 6
    (episode,) = scripted(make(adapter={"max_tokens": None}, max_completion_length=300), endless)["episode"]
    assert (len(episode.steps), episode.done) == (1, False)


def test_a_preset_is_a_keyword(make):
    trainer = make(adapter={"max_tokens": 40, "chat": "react"})
    (episode,) = scripted(trainer, lambda seen: f"Thought: Hm.\nAction: {solve(seen, {})}")["episode"]
    assert episode.total_reward == 1


def test_the_trainers_sampling_settings_hold_and_are_left_as_they_were(make):
    trainer = make(top_k=1)
    settings = trainer.generation_config.to_dict()
    assert len(one_batch(trainer)["completion_ids"].unique(dim=0)) == 1
    assert trainer.generation_config.to_dict() == settings
    assert "generate" not in vars(trainer.model)


def test_evaluation_plays_the_other_environment_also_with_lora(make):
    import peft

    lora = peft.LoraConfig(r=2, target_modules="all-linear", task_type="CAUSAL_LM")
    other = {"eval_env": Count(max_turns=1), "eval_tasks": ["t0", "t1", "t2"]}
    trainer = make(group=2, adapter=other, peft_config=lora)
    trainer.train()
    trainer.evaluate()
    tasks = [episode.task for played in trainer.played[1:] for episode in played["episode"]]
    assert sorted(tasks) == ["t0", "t0", "t1", "t1", "t2", "t2"]
    assert trainer.state.log_history[-1]["eval_agentbench/turns"] == 1


@pytest.mark.parametrize("layout", ["turns", "continue"])
def test_trls_vllm_code_is_asked_for_stops_and_its_log_probabilities_line_up(make, layout):
    """vLLM's server is scripted: it plays well, and ignores the stop string."""
    from trl.generation.vllm_generation import VLLMGeneration

    trainer = make(chatting(layout=layout), group=2, adapter={"tasks": ["t0", "t2"], "max_tokens": 9})
    tokenizer, asked = trainer.processing_class, []

    def server(prompts, **settings):
        asked.append(settings)
        seen = ["at " + tokenizer.decode(ids).rpartition("at ")[2][:6] for ids in prompts]
        rows = [tokenizer.encode(f"<do>{solve(each, {})}</do> more") for each in seen]
        return {"prompt_ids": prompts, "completion_ids": rows, "logprobs": [[[-n / 1e3] for n in row] for row in rows]}

    sampling = dict.fromkeys(("top_p", "top_k", "min_p", "repetition_penalty", "structured_outputs_regex", "logprobs"))
    vllm = SimpleNamespace(mode="server", temperature=0.3, max_completion_length=512, **sampling)
    vllm.accelerator, vllm.generation_kwargs, vllm.return_sampling_mask = trainer.accelerator, {"seed": 1}, False
    vllm.vllm_client, vllm.generate = SimpleNamespace(generate=server), functools.partial(VLLMGeneration.generate, vllm)
    trainer.use_vllm, trainer.vllm_generation, trainer._last_loaded_step = True, vllm, 0
    batch = one_batch(trainer)

    stops = {"stop": ["</do>"], "include_stop_str_in_output": True}
    assert [(each["n"], each["temperature"], each["generation_kwargs"]) for each in asked] == 4 * [
        (1, 0.3, {"seed": 1, "max_tokens": 9, **stops})
    ]
    assert vllm.generation_kwargs == {"seed": 1}
    mask = batch["tool_mask"] * batch["completion_mask"]
    assert batch["sampling_per_token_logps"].allclose(-batch["completion_ids"] * mask / 1e3)
    (played,) = trainer.played
    for episode, prompt, ids in zip(played["episode"], played["prompt_ids"], played["completion_ids"], strict=True):
        # The sequence is what the chat layer shows at the last turn, and the last reply.
        messages = episode.branch(len(episode.steps) - 1).messages()
        begun = messages.pop()["content"] if layout == "continue" else ""
        shown = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True) + begun
        assert tokenizer.decode(prompt + ids) == f"{shown}<do>stop</do>{END}"
        assert episode.total_reward == 1


@pytest.mark.parametrize("name", ["SearchQA", "ALFWorld", "WebShop"])
def test_a_step_runs_on_each_family(make, name):
    env = gymnasium.make(f"agentbench/{name}-v0", max_turns=2)
    few = {"tasks": env.task_ids[:1]}
    trainer = make(env, group=2, per_device_train_batch_size=2, max_completion_length=4000, adapter=few)
    trainer.train()
    assert trainer.state.log_history[0]["agentbench/turns"] == 2


def test_the_example_trains_a_model_that_eval_can_load(tmp_path, monkeypatch, capsys):
    for part in tiny():
        part.save_pretrained(tmp_path / "tiny")
    flags = f"--model {tmp_path}/tiny --out {tmp_path}/out --steps 1 --group 2 --turns 2 --max-tokens 3 --tasks 2"
    monkeypatch.setattr(sys, "argv", ["trl_grpo.py", *flags.split()])
    runpy.run_path(str(ROOT / "examples" / "trl_grpo.py"))
    assert "dev: success 0.000 in 2.0 turns" in capsys.readouterr().out
    assert agentbench.evaluate(Count(), f"hf:{tmp_path}/out", agent_options={"max_tokens": 2}, limit=1).complete


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: grpo_arguments(chatting(layout="rebuild")), "one growing sequence.*layout='turns'"),
        (lambda: grpo_arguments(Count(), eval_env=chatting(window=4)), "one growing sequence.*window=None"),
        (lambda: grpo_arguments(gymnasium.make("agentbench/Knapsack-v0")), "needs a text environment"),
        (lambda: grpo_arguments("textcraft"), "make it with gymnasium.make"),
        (lambda: grpo_arguments(Count(), tasks=["t99"]), "no task 't99'"),
        (lambda: grpo_arguments(Count(), max_tokens=0), "max_tokens must be"),
        (lambda: grpo_arguments(Count(), max_token=9), "did you mean 'max_tokens'"),
    ],
)
def test_what_cannot_work_is_refused_at_once(call, message):
    with pytest.raises(UsageError, match=message):
        call()


def test_a_trainer_that_cannot_work_is_refused(make):
    trainer = make()
    with pytest.raises(UsageError, match="'Hello' names no task"):
        trainer.rollout_func(["Hello"], trainer)
    trainer.model.config.max_position_embeddings = 12
    with pytest.raises(UsageError, match="do not fit the context of 12"):
        one_batch(trainer)
    trainer.args.max_completion_length = 1
    with pytest.raises(UsageError, match="leaves no room"):
        one_batch(trainer)
    trainer.tools = [print]
    with pytest.raises(UsageError, match="leave out tools"):
        trainer.rollout_func(["train/t0"], trainer)


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "trl", None)
    with pytest.raises(UsageError, match=r'needs the trl extra.*"\.\[trl\]"'):
        grpo_arguments(Count())
