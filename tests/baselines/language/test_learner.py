import json
import math
import shutil
import signal
import subprocess
import sys

import pytest

import agentbench
from agentbench import AgentBenchError, DataError, Training, UsageError
from agentbench.baselines.credit.estimators import METHODS
from agentbench.baselines.training.threads import torch_threads
from agentbench.cli import main
from agentbench.core.rng import keyed
from tests.baselines.language.estimators import QUICK, SFT
from tests.baselines.processes import ONE_THREAD, under_accelerate
from tests.baselines.tiny import save_tiny
from tests.conftest import ROOT

pytestmark = pytest.mark.slow

REMEMBERING = "tests.baselines.language.estimators:Remembering"
TURN_COST = "tests.baselines.language.estimators:turn_cost"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def weights(folder):
    import torch
    from safetensors.torch import load_file

    (file,) = folder.glob("*model.safetensors")
    return torch.cat([tensor.flatten() for _, tensor in sorted(load_file(file).items())])


def distance(first, second):
    return float((weights(first) - weights(second)).abs().mean())


def command(tiny, out, **options):
    pairs = [part for name, value in (QUICK | options).items() for part in ("--opt", f"{name}={value}")]
    model = ["--model", str(tiny)] if tiny else []
    flags = [*model, "--device", "cpu", "--set", "max_turns=3", "--out", str(out)]
    return [sys.executable, "-m", "agentbench", "train", REMEMBERING, "textcraft", *flags, *pairs]


@pytest.fixture(scope="module", params=["textcraft", "searchqa", "alfworld", "webshop"])
def barely_started(request, tmp_path_factory):
    options = {"warm_steps": 3, "updates": 1, "tasks": 1, "group_size": 2, "dev_tasks": 1, "max_tokens": 4}
    training = agentbench.train("grpo", request.param, options=options, device="cpu", out=tmp_path_factory.mktemp("a"))
    return request.param, training.path / "start"


@pytest.fixture
def unequal_returns(monkeypatch):
    """A model that never wins gives no method anything to do, so each step also pays a little by its reply."""
    plain = agentbench.Env.advance

    def paying(game, snapshots, actions):
        results = zip(plain(game, snapshots, actions), actions, strict=True)
        return [(now, reward + keyed(action) % 100 / 1000) for (now, reward), action in results]

    monkeypatch.setattr(agentbench.Env, "advance", paying)


@pytest.mark.usefixtures("unequal_returns")
@pytest.mark.parametrize("method", METHODS)
def test_every_method_updates_on_every_environment(train, barely_started, method, device):
    env, start = barely_started
    if env != "textcraft" and method in ("rloo", "drgrpo", "hgpo", "salt", "shuffled"):
        pytest.skip("it reads no more of an environment than GiGPO does")
    if method == "ceiling" or (method == "trim" and env != "textcraft"):
        pytest.skip("a model that writes no valid command gives it nothing to do; the scorer's tests train with it")
    training = train(method=method, env=env, model=start, device=device, patience=None, max_tokens=3)
    rows = training.rows("train")
    assert [row["update"] for row in rows] == [1, 2]
    assert all(row["gradient_norm"] > 0 and row["generated_tokens"] >= 6 for row in rows)
    assert all(row["scored_tokens"] for row in rows) == (method in ("agentopsd", "ppo"))
    assert training.summary.spent == sum(row["generated_tokens"] + row["auxiliary_tokens"] for row in rows)
    assert all(row["auxiliary_tokens"] for row in rows) == (method in ("twice", "vineppo"))


@pytest.mark.usefixtures("unequal_returns")
@pytest.mark.parametrize("method", ["hpo", "agentopsd", "twice"])
def test_the_named_methods_update_a_real_model(method, tmp_path):
    options = {"updates": 1, "tasks": 1, "group_size": 2, "dev_tasks": 1, "max_tokens": 5, "lora_rank": 2}
    options |= {"instruction": "Reply with the word inventory or with the word get."}
    arguments = {"env_options": {"max_turns": 1, "depth": 1}, "model": SMOL, "device": "cpu", "out": tmp_path}
    (row,) = agentbench.train(method, "textcraft", options=options, **arguments).rows("train")
    assert row["gradient_norm"] > 0
    assert (row["scored_tokens"] > 0, row["auxiliary_tokens"] > 0) == (method == "agentopsd", method == "twice")
    assert (row["clipped"], row["kl"]) == (0, pytest.approx(0, abs=1e-6))
    assert row["generated_tokens"] >= 4


@pytest.mark.parametrize("options", [{}, {"lora_rank": 16, "gradient_checkpointing": True, "epochs": 2}])
def test_training_follows_the_advantages_and_its_folder_loads(train, options, device):
    import torch
    from transformers import AutoModelForCausalLM

    training = train(updates=12, group_size=6, device=device, **options)
    rows = training.rows("train")
    assert rows[0]["kl"] < rows[-1]["kl"]
    assert options or rows[0]["clipped"] < 0.02

    def letters(folder):
        arguments = {"env_options": {"max_turns": 2}, "agent_options": {"temperature": 1, "device": device}}
        run = agentbench.evaluate("textcraft", folder, limit=20, **arguments)
        assert run.configuration.environments["agentbench/TextCraft-v0"].chat["instruction"] == ""
        return sum(sum(map(str.isalpha, ascii(reply))) for record in run.episodes() for reply in record.replies)

    assert letters(training.path / "last") > 1.15 * letters(training.path / "start")
    first, last = (AutoModelForCausalLM.from_pretrained(training.path / place) for place in ("start", "."))
    ids = torch.tensor([[5, 6, 7]])
    assert not torch.allclose(first(ids).logits, last(ids).logits, atol=1e-2)
    credit = [json.loads(line) for line in (training.path / "credit.jsonl").read_text().splitlines()]
    assert [(row["update"], len(row["advantages"])) for row in credit[-12:]] == [(12, 3)] * 12


@pytest.mark.parametrize(("kind", "lora_rank"), [("llama", 0), ("llama", 2), ("opt", 0)])
def test_memory_options_change_no_result(train, tmp_path, kind, lora_rank):
    import torch

    def saved_by(name, **options):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda each: sizes.append(each.numel()) or each, lambda x: x):
            train(name, model=tmp_path / "model", lora_rank=lora_rank, **options)
        return sum(sizes)

    save_tiny(tmp_path / "model", kind=kind)
    plain = saved_by("plain", micro_batch_tokens=1)
    assert saved_by("lean", gradient_checkpointing=True, micro_batch_tokens=1, batch_size=1) < plain / 2
    moved = distance(tmp_path / "plain/start", tmp_path / "plain/last")
    assert distance(tmp_path / "plain/last", tmp_path / "lean/last") < 0.05 * moved


def test_a_killed_training_resumes_to_the_same_weights(tiny, tmp_path):
    killed = subprocess.run(command(tiny, tmp_path / "a", updates=4), cwd=ROOT, env=ONE_THREAD | {"KILL_AT": "2"})
    assert (killed.returncode, Training.open(tmp_path / "a").summary.update) == (-signal.SIGKILL, 2)
    with torch_threads(1):
        assert [main(command(tiny, tmp_path / name, updates=4)[3:]) for name in "ab"] == [0, 0]
    assert distance(tmp_path / "a/last", tmp_path / "b/last") == 0 < distance(tmp_path / "a/last", tmp_path / "a/start")


@pytest.mark.parametrize(
    ("method", "options"),
    [("ppo", {"model": None, "warm_steps": 3, "shaping": TURN_COST}), (REMEMBERING, {"lora_rank": 2})],
)
def test_a_longer_budget_goes_on_as_if_unbroken(train, tmp_path, method, options, device):
    for name, updates in (("a", 2), ("a", 4), ("b", 4)):
        train(name, method, updates=updates, device=device, dtype="float32", **options)
    moved = distance(tmp_path / "a/last", tmp_path / "a/start")
    assert moved > 0
    assert distance(tmp_path / "a/last", tmp_path / "b/last") <= (0 if device == "cpu" else 0.05 * moved)


def test_accelerate_launches_two_processes_that_keep_equal_weights_on_uneven_episodes(tiny, tmp_path):
    out = tmp_path / "run"
    arguments = command(None, out, tasks=3, minibatches=4, dev_tasks=1, warm_steps=2, patience=None)[3:]
    under_accelerate("tests.baselines.language.together", tmp_path, *arguments)
    first, second = (json.loads((tmp_path / rank / "seen.json").read_text()) for rank in "01")
    assert (first["lengths"], second["lengths"]) == ([[1] * 6] * 2, [[3] * 3] * 2)
    assert distance(tmp_path / "0", tmp_path / "1") == 0 < distance(out / "start", out / "last")
    assert {*first["addresses"], *second["addresses"]} == {"127.0.0.1"}
    summed, whole = zip(*first["norms"], *second["norms"], strict=True)
    assert (summed, first["timeout"]) == (pytest.approx(whole, rel=1e-4), 24 * 3600)
    training = Training.open(out)
    assert (training.summary.hardware.processes, training.summary.update) == (2, 2)
    assert all(15 <= row["generated_tokens"] <= 15 * 6 for row in training.rows("train"))

    alone = agentbench.train("sft", "textcraft", options=SFT, model=tiny, device="cpu", out=tmp_path / "alone")
    for shared, own in zip(Training.open(tmp_path / "sft").rows("train"), alone.rows("train"), strict=True):
        for name in ("loss", "gradient_norm", "spent"):
            assert shared[name] == pytest.approx(own[name], rel=1e-4)


def test_a_separate_teacher_scores_for_agentopsd(train, tmp_path):
    def evidence(group, context):
        seen.append(context.rescore(group.episodes, skill=True)[0][0])
        return [[0.0] * length for length in group.lengths]

    evidence.needs_skill, seen = True, []
    train("self", evidence, updates=1, tasks=1)
    train("other", evidence, updates=1, tasks=1, teacher=str(save_tiny(tmp_path / "teacher", seed=1)))
    assert len(seen) == 2
    assert abs(seen[0] - seen[1]) > 0.1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan", r"the loss is nan; lower the learning rate.*is whole"),
        ("logits", r"NaN logits; try dtype=float32 or a lower learning rate.*is whole"),
        ("memory", r"out of memory .*with lower micro_batch_tokens.*is whole"),
        ("context", r"take \d+ tokens, which with max_tokens=6 do not fit the context of 2048.*is whole"),
    ],
)
def test_a_breakdown_is_explained_and_leaves_the_checkpoint_whole(train, tmp_path, fault, message, device):
    import torch

    train(device=device)
    before = {path: path.read_bytes() for path in (tmp_path / "run").rglob("*.safetensors")}
    faults = {
        "nan": ("baselines.language.actor.Actor.ref_logprobs", lambda actor, batch: actor.logprobs(batch) * math.nan),
        "logits": ("baselines.samplers.transformers.log_softmax", lambda logits, _: logits * math.nan),
        "memory": ("baselines.language.actor.Actor.logprobs", lambda *_: torch.empty(2**50, device=device)),
        "context": ("rollout.tokens.ChatTokenizer.encode", lambda *_, **__: (5,) * 3000),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(f"agentbench.{faults[fault][0]}", faults[fault][1])
        with pytest.raises(AgentBenchError, match=message):
            train(updates=3, device=device)
    assert before == {path: path.read_bytes() for path in before}
    assert train(updates=3, device=device, micro_batch_tokens=100).summary.update == 3


def test_a_model_without_a_chat_template_is_named_and_can_go_plain(train, tmp_path):
    (save_tiny(tmp_path / "base") / "chat_template.jinja").unlink()
    with pytest.raises(UsageError, match="has no chat template; take its instruction-tuned version, or set plain=true"):
        train(model=tmp_path / "base")
    assert not (tmp_path / "run").exists()
    training = train(model=tmp_path / "base", plain=True)
    assert agentbench.evaluate("textcraft", training.path, limit=1, env_options={"max_turns": 1}).complete


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dev_split": "Test"}, "never chosen on test"),
        ({"method": lambda group, context, *, window=3: [], "window": 1}, "both the trainer and the method have"),
        ({"temperature": 0}, "temperature=0"),
        ({"learning_rat": 1}, "did you mean 'learning_rate'"),
        ({"warm_steps": 5}, "an option of the small model's warm start"),
        ({"model": None, "lora_rank": 2}, "LoRA adapts a whole pretrained model"),
        ({"preset": "hpo-3b", "env": "webshop"}, "its paper used searchqa, textcraft"),
        ({"preset": "hpo-3"}, "did you mean 'hpo-3b'"),
        ({"max_tokens": 2048}, "fills the context"),
        ({"minibatches": 7}, "6 episodes do not make 7 minibatches"),
        ({"drop_equal_groups": True, "group_size": 1}, "would drop every group"),
        ({"model": ROOT / "docs/sfft"}, "docs has no folder sfft"),
        ({"preset": "hpo-3b"}, "set prompts to your checkout.*; or set chat=null"),
    ],
)
def test_mistakes_are_named_before_any_work(train, tmp_path, arguments, message):
    with pytest.raises(UsageError, match=message):
        train(**arguments)
    assert not (tmp_path / "run").exists()


def first_line(reply):
    return reply.partition("\n")[0]


def evaluated(training, env="textcraft", **options):
    return agentbench.evaluate(env, training.path, agent_options=options, env_options={"max_turns": 1}, limit=1)


def test_a_policy_is_evaluated_under_the_chat_and_the_template_arguments_of_its_training(train, tmp_path):
    (tmp_path / "chat.toml").write_text('chat = "react"\nsystem = "Craft."')
    arguments = {"enable_thinking": False}
    training = train(updates=1, chat=tmp_path / "chat.toml", chat_template_kwargs=arguments)
    (tmp_path / "chat.toml").unlink()
    own, other = (evaluated(training, env).configuration for env in ("textcraft", "alfworld"))
    assert own.agent.settings["chat_template_kwargs"] == arguments
    chats = [each.chat for run in (own, other) for each in run.environments.values()]
    assert [(chat["chat"], chat["system"]) for chat in chats] == [("react", "Craft."), ("react", "")]
    with pytest.raises(UsageError, match=r"chat\.chat"):
        train(updates=2, system="Craft.", chat_template_kwargs=arguments)


def test_the_small_model_starts_under_a_preset_too(train):
    training = train(model=None, updates=1, warm_steps=2, chat="react")
    (config,) = evaluated(training).configuration.environments.values()
    assert config.chat["chat"] == "react"


def test_the_parser_that_a_folder_names_runs_only_if_the_user_names_it(train):
    training, name = train(updates=1, parser=first_line), f"{__name__}:first_line"
    for call in (lambda: evaluated(training), lambda: train("next", model=training.path)):
        with pytest.raises(UsageError, match=f"add the option parser={name}"):
            call()
    assert evaluated(training, parser=name).complete
    with pytest.raises(UsageError, match="stores its parser by name"):
        train("other", parser=lambda reply: reply)


def test_tools_are_refused_before_any_work_if_the_template_has_none(train, tmp_path):
    with pytest.raises(UsageError, match="template has no tools"):
        train(chat="tools")
    assert not (tmp_path / "run").exists()


def test_a_damaged_policy_file_is_named(train):
    path = train(updates=1).path / "policy.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "chat": {"code": "x"}}))
    with pytest.raises(DataError, match="is damaged"):
        agentbench.evaluate("textcraft", path.parent)


def test_an_adapter_notices_that_its_base_has_changed(train, tmp_path):
    training = train(model=save_tiny(tmp_path / "base"), lora_rank=2, updates=1)
    save_tiny(tmp_path / "base", seed=1)
    with pytest.raises(DataError, match="its adapter was trained on other weights"):
        agentbench.evaluate("textcraft", training.path)
    shutil.rmtree(tmp_path / "base")
    with pytest.raises(UsageError, match=r"holds only an adapter, and its base model .*base is gone"):
        agentbench.evaluate("textcraft", training.path)


def test_an_adapter_touches_no_device_but_its_own(train, monkeypatch):
    training = train(lora_rank=2, updates=1)
    monkeypatch.setattr("peft.peft_model.infer_device", lambda: "cuda:99")
    assert evaluated(training, device="cpu").complete


def test_a_training_resumes_under_another_path_to_its_model_and_never_overwrites_that(train, tiny, monkeypatch):
    folder = train(updates=1).path
    monkeypatch.chdir(tiny.parent)
    assert train(model=tiny.name).summary.update == 2
    for model in (folder, folder / "last"):
        with pytest.raises(UsageError, match="holds the model itself; train it further into a new folder"):
            train(model=model)


@pytest.mark.filterwarnings("error::FutureWarning")
def test_gradient_checkpointing_is_quiet_or_else_refused(train, monkeypatch):
    train(gradient_checkpointing=True, updates=1)
    monkeypatch.setattr("transformers.LlamaForCausalLM.supports_gradient_checkpointing", False)
    with pytest.raises(UsageError, match="set gradient_checkpointing=false"):
        train("other", gradient_checkpointing=True)


def test_twins_are_the_same_when_episodes_wait_for_memory(train, monkeypatch, caplog):
    def played(out):
        (row,) = train(out, method="twice", updates=1).rows("train")
        return [row[name] for name in ("generated_tokens", "auxiliary_tokens", "twins", "identical_twins", "entropy")]

    expected = played("free")
    monkeypatch.setattr("agentbench.baselines.devices.free_memory", lambda _: 600_000)
    with caplog.at_level("INFO", "agentbench"):
        assert played("short") == pytest.approx(expected, rel=1e-5)
    assert "Memory is short" in caplog.text


def test_a_method_works_with_the_cache_of_the_groups_released(train):
    held = []

    def method(group, context):
        held.append(len(context.agent.agent.sampler._caches))
        return [[1.0] * length for length in group.lengths]

    train(method=method, updates=1)
    assert held == [0, 0]


def test_a_lora_policy_is_trained_further_with_its_own_start_as_the_reference(train, tmp_path):
    first = train("first", lora_rank=2, learning_rate=0.1).path / "last"
    for name, updates in (("a", 1), ("a", 3), ("b", 3)):
        training = train(name, model=first, updates=updates, gradient_checkpointing=True)
    assert distance(first, tmp_path / "a/start") == 0 < distance(first, tmp_path / "a/last")
    assert distance(tmp_path / "a/last", tmp_path / "b/last") == 0
    # From the base model the policy is far at once, and from itself it never is.
    kls = [row["kl"] for row in training.rows("train")]
    assert kls[0] == pytest.approx(0, abs=1e-7)
    assert kls[1] > 1e-4
    whole = train("whole", model=first, lora_rank=0, updates=1)
    assert (whole.path / "model.safetensors").exists()
    with pytest.raises(UsageError, match="is a LoRA adapter of rank 2"):
        train("other", model=first, lora_rank=4)
    shutil.rmtree(tmp_path / "first")
    assert evaluated(training).complete


def test_what_a_method_does_not_need_is_not_loaded_and_silence_is_reported(train, monkeypatch):
    monkeypatch.setattr("agentbench.baselines.language.actor.Actor.ref_model", property(pytest.fail))
    with pytest.warns(UserWarning, match="no turn got credit in 3 updates"):
        training = train(method="grpo", preset="hpo-3b", chat=None, kl=0, updates=3)
    assert [row["credited"] for row in training.rows("train")] == [0, 0, 0]


def test_the_table_of_the_manual_can_be_made(tmp_path):
    flags = ["--methods", "grpo", "--seeds", "1", "--steps", "2", "--tokens", "1", "--limit", "1", "--jobs", "1"]
    flags += ["--tiny", "--out", tmp_path]
    printed = subprocess.check_output([sys.executable, ROOT / "examples/language_table.py", *flags])
    assert [line.split(" | ")[0] for line in printed.decode().splitlines()[2:4]] == ["| start", "| grpo"]
