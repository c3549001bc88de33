"""The trainer takes its episodes from any `Sampler`."""

import httpx
import pytest

from agentbench.rollout.sampler import Completion
from tests.servers import serve

pytestmark = pytest.mark.slow


class TokenServer:
    """A client for a server that takes and gives token ids."""

    def __init__(self, url):
        self.url = url

    def sample(self, requests):
        answers = (httpx.post(self.url, json=request._asdict()).json() for request in requests)
        return [Completion(tuple(answer["ids"]), answer["logprobs"], "stop") for answer in answers]


def test_a_scripted_token_server_trains_grpo_for_one_update(tiny, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from agentbench.baselines.language.learner import LanguageLearner
    from agentbench.baselines.training.distributed import Distributed
    from agentbench.baselines.training.learner import Setup

    tokenizer, start = AutoTokenizer.from_pretrained(tiny), AutoModelForCausalLM.from_pretrained(tiny)
    valid, invalid = (tokenizer.encode(f"<action>{action}</action>") for action in ("inventory", "up"))
    asked = []

    def logprobs(model, prompt, reply):
        with torch.no_grad():
            logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
        return logits.log_softmax(-1)[range(len(reply)), reply]

    def answer(request):
        asked.append(request.json)
        ids = valid if len(asked) % 2 else invalid
        request.send({"ids": ids, "logprobs": logprobs(start, request.json["prompt"], ids).tolist()})

    options = {"tasks": 1, "group_size": 4, "invalid_penalty": 1, "instruction": "", "learning_rate": 1e-3}
    choices = {"env_options": {"max_turns": 1}, "options": options, "model": str(tiny), "preset": None, "seed": 0}
    setup = Setup(method="grpo", env="agentbench/TextCraft-v0", distributed=Distributed("cpu"), **choices)
    with serve(answer) as url:
        learner = LanguageLearner(setup, TokenServer(url))
        list(learner.begin())
        metrics = learner.update(1, 0.0)
    learner.export(tmp_path)

    assert [request["stop"] for request in asked] == [["</action>"]] * 4
    assert len({tuple(request["seed"]) for request in asked}) == 4
    assert (metrics["generated_tokens"], metrics["invalid"], metrics["clipped"]) == (2 * len(valid + invalid), 0.5, 0)
    trained, prompt = AutoModelForCausalLM.from_pretrained(tmp_path), asked[0]["prompt"]
    before, after = (logprobs(m, prompt, valid).sum() - logprobs(m, prompt, invalid).sum() for m in (start, trained))
    assert after > before
