"""The agents on a real model: in this process, and behind a real server."""

import sys
from pathlib import Path

import pytest

from agentbench import UsageError, evaluate
from agentbench.rollout.sampler import Decoding
from tests.servers import model_server
from tests.toy import Count

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["The capital of France is", "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,", "Röntgen was"]


@pytest.fixture(scope="module")
def loaded():
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def tiny(loaded, tmp_path_factory):
    """A random model with learned positions, a context of 96 tokens and no chat template."""
    from transformers import GPT2Config, GPT2LMHeadModel

    folder = tmp_path_factory.mktemp("tiny")
    config = GPT2Config(vocab_size=len(loaded[1]), n_positions=96, n_embd=16, n_layer=1, n_head=1, eos_token_id=2)
    GPT2LMHeadModel(config).save_pretrained(folder)
    loaded[1].save_pretrained(folder)
    (folder / "chat_template.jinja").unlink()
    return folder


def test_batched_decoding_equals_transformers_own_and_stops_row_by_row(loaded):
    from agentbench.baselines.samplers.transformers import TransformersSampler
    from agentbench.rollout.sampler import SampleRequest

    model, tokenizer = loaded
    expected = []
    for prompt in PROMPTS:
        inputs = tokenizer(prompt, return_tensors="pt")
        output = model.generate(**inputs, max_new_tokens=12, do_sample=False)
        expected.append(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :]))
    requests = [SampleRequest(tuple(tokenizer(prompt)["input_ids"]), (" 13",), 12, (0, 0, 0)) for prompt in PROMPTS]
    written = TransformersSampler(lambda: model, tokenizer, Decoding()).sample(requests)
    assert [tokenizer.decode(reply.ids) for reply in written] == [expected[0], " 12, 13", expected[2]]


def test_a_full_context_is_counted_and_never_a_wrong_answer(tiny):
    options = {"plain": True, "max_tokens": 20, "temperature": 1}
    summary = evaluate(Count(), f"hf:{tiny}", agent_options=options, limit=2).summary
    assert summary.complete
    assert summary.overflows > 0
    summary = evaluate(Count(), f"hf:{tiny}", agent_options=options | {"context": 24}, limit=2).summary
    assert (summary.errors, summary.overflows, summary.score) == (2, 2, None)


def test_workers_give_the_same_episodes(tiny):
    options = {"plain": True, "max_tokens": 4, "temperature": 1, "batch_size": 2}
    runs = [evaluate(Count(), f"hf:{tiny}", agent_options=options, limit=4, workers=count) for count in (1, 2)]
    assert runs[0].complete
    assert list(runs[0].episodes()) == list(runs[1].episodes())


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "has no chat template"), ({"plain": True}, "fills the context of 96"), ({"device": "cuda:99"}, "device")],
)
def test_mistakes_are_named(tiny, options, message):
    with pytest.raises(UsageError, match=message):
        evaluate(Count(), f"hf:{tiny}", agent_options=options)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(UsageError, match="cannot load"):
        evaluate(Count(), f"hf:{tmp_path}")


def test_real_questions_get_the_same_replies_in_process_and_from_a_real_server(real_data, tmp_path):
    task = {"env_options": {"data": real_data / "searchqa" / "nq-open-oracle.jsonl.xz", "max_turns": 2}, "limit": 3}
    options = {"max_tokens": 16, "layout": "turns"}
    local = evaluate("searchqa", f"hf:{MODEL}", agent_options=options | {"device": "cpu"}, **task)
    command = [Path(sys.executable).with_name("transformers"), "serve", MODEL, "--dtype", "float32"]
    with model_server(command, tmp_path / "log", poll_seconds=0.3) as url:
        served = evaluate("searchqa", f"openai:{MODEL}", agent_options=options | {"base_url": url}, **task)
    assert (local.complete, served.complete) == (True, True)
    assert all(all(record.replies) for record in local.episodes())
    assert [record.replies for record in local.episodes()] == [record.replies for record in served.episodes()]
    assert local.summary.tokens.prompt == served.summary.tokens.prompt > 0
