import numpy as np
import pytest

from tests.baselines.agents.test_sampling import make_policy, play
from tests.baselines.tiny import tiny_model

pytestmark = pytest.mark.slow


def gradient(model):
    import torch

    flat = torch.cat([weight.grad.flatten() for weight in model.parameters()])
    model.zero_grad()
    return flat.cpu().numpy()


@pytest.mark.parametrize("average", ["episode", "token"])
@pytest.mark.parametrize(("layout", "micro_batch_tokens"), [("turns", 4096), ("turns", 1), ("rebuild", 300)])
def test_the_loss_and_its_gradient_equal_a_loop_over_sampled_tokens(average, layout, micro_batch_tokens, device):
    import torch

    from agentbench.baselines.language.config import LanguageOptions
    from agentbench.baselines.language.loss import accumulate_gradients, make_example
    from agentbench.baselines.samplers.scoring import reply_logprobs

    start, tokenizer = tiny_model()
    episodes = play(make_policy(start.to(device), tokenizer), layout, turns=3)[:3]
    episodes.append(episodes[0])
    rng = np.random.default_rng(0)
    advantages = [rng.normal(size=len(episode.steps)) for episode in episodes]
    model = tiny_model()[0].to(device)
    with torch.no_grad():
        model.lm_head.weight.mul_(1.15)

    # This template closes no message, so a mid-episode end token would be left out of the loss.
    assert not any(step.reply.completion.finish_reason == "end" for episode in episodes for step in episode.steps)

    def logprobs(network, reply):
        logits = network(torch.tensor([reply.prompt.ids + reply.completion.ids], device=device)).logits[0] / 0.8
        return [
            logits[len(reply.prompt.ids) + at - 1].log_softmax(-1)[token]
            for at, token in enumerate(reply.completion.ids)
        ]

    losses = []
    for episode, credit in zip(episodes, advantages, strict=True):
        losses.append([])
        for step, advantage in zip(episode.steps, credit, strict=True):
            for new, old in zip(logprobs(model, step.reply), step.reply.completion.logprobs, strict=True):
                ratio = (new - old).exp()
                gain = min(ratio * advantage, ratio.clamp(0.8, 1.24) * advantage)
                losses[-1].append(0.5 * (1 / ratio + ratio.log() - 1) - gain)
    terms = [sum(own) / len(own) for own in losses] if average == "episode" else [x for own in losses for x in own]
    expected = sum(terms) / len(terms)
    expected.backward()
    expected_gradient = gradient(model)

    options = LanguageOptions(kl=0.5, clip_high=0.24, micro_batch_tokens=micro_batch_tokens)
    examples = [make_example(*pair, average) for pair in zip(episodes, advantages, strict=True)]
    scorers = [lambda traces, network=network: reply_logprobs(network, traces, 0.8) for network in (model, start)]
    figures = accumulate_gradients(examples, sum(example.weight for example in examples), *scorers, options)
    assert 0.05 < figures["clipped"] < 0.95
    assert figures["loss"] == pytest.approx(expected.item(), abs=1e-4)
    np.testing.assert_allclose(gradient(model), expected_gradient, atol=1e-4)
