"""The token trajectory of an `LLMAgent`, with a tokenizer of single characters and a scripted sampler."""

import pytest

from agentbench import Episode
from agentbench.evaluation.schema import Record
from agentbench.rollout.driver import rollout
from agentbench.rollout.llm_agent import ContextOverflowError, LLMAgent
from agentbench.rollout.resolve import resolve_agent
from agentbench.rollout.sampler import Completion
from agentbench.rollout.tokens import ChatTokenizer, trajectory
from tests.toy import Count

END = "§"
UP = 1
"""A second spelling of `up`, which encoding never gives."""


class Characters:
    """`forgetful` drops the reasoning of earlier replies, as Qwen3's template does."""

    def __init__(self, forgetful=False):
        self.forgetful = forgetful

    def __call__(self, text, **_):
        return {"input_ids": list(map(ord, text))}

    def decode(self, ids):
        return "".join("up" if token == UP else chr(token) for token in ids)

    def apply_chat_template(self, messages, **_):
        text = "".join(f"[{message['role']}]{message['content']}{END}\n" for message in messages) + "[assistant]"
        return text.replace("hmm ", "") if self.forgetful else text


class Scripted:
    """Says its replies in turn, each token with minus its id as the log-probability."""

    def __init__(self, *replies):
        self.replies, self.requests = replies, []

    def sample(self, requests):
        self.requests += requests
        texts = [self.replies[request.seed[2]] for request in requests]
        rows = [tuple(map(ord, text.replace("up", chr(UP)))) for text in texts]
        return [Completion(ids, [-token for token in ids], "end" if ids[-1] == ord(END) else "stop") for ids in rows]


def played(sampler, layout="turns", context=1000, forgetful=False, **tokenizer):
    env = Count(max_turns=len(sampler.replies))
    chat = ChatTokenizer(Characters(forgetful), **tokenizer)
    agent = resolve_agent(
        LLMAgent(sampler, chat, context=context, max_tokens=20, batch_size=2), env, {"layout": layout}
    )
    return rollout(agent, [Episode(env, "t5", chat=agent.chat_for(env))])[0]


def trained_text(sequences):
    return [Characters().decode(t for t, flag in zip(s.ids, s.loss_mask, strict=True) if flag) for s in sequences]


REPLIES = ("hmm <do>up</do>", f"what{END}", "<do>up</do>", END)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ["".join(REPLIES)]),
        ({"layout": "continue"}, [f"hmm <do>up</do>what<do>up</do>{END}"]),
        ({"layout": "rebuild"}, list(REPLIES)),
        ({"forgetful": True}, [REPLIES[0], *REPLIES[1:]]),
        ({"forgetful": True, "append_only": True}, ["".join(REPLIES)]),
    ],
    ids=["turns", "continue", "rebuild", "rewriting", "append only"],
)
def test_the_mask_covers_the_sampled_tokens_with_their_log_probabilities(arguments, expected):
    sampler = Scripted(*REPLIES)
    sequences, logprobs = trajectory(played(sampler, **arguments))
    assert "".join(trained_text(sequences)) == "".join(expected)
    assert (len(sequences) == 1) == (len(expected) == 1)
    spans = [(sequence.ids, span) for sequence in sequences for span in sequence.spans]
    assert [ids[: span.start] for ids, span in spans] == [request.prompt for request in sampler.requests]
    assert [[-ids[at] for at in span] for ids, span in spans] == logprobs
    assert sum(ids[at] == UP for ids, span in spans for at in span) == 2


def test_old_turns_are_dropped_until_the_prompt_fits():
    whole = played(Scripted(*["<do>up</do>"] * 5))
    sizes = [step.reply.prompt_tokens for step in whole.steps]
    tight = played(Scripted(*["<do>up</do>"] * 5), context=sizes[2] + 20)
    assert [step.reply.overflow for step in tight.steps] == [False, False, False, True, True]
    assert max(step.reply.prompt_tokens for step in tight.steps) <= sizes[2] + 2
    assert tight.digest == whole.digest


def test_a_task_that_does_not_fit_is_an_error_and_no_loss():
    episode = played(Scripted("<do>up</do>"), context=25)
    assert isinstance(episode.failure.error, ContextOverflowError)
    assert episode.failure.overflow


def test_a_record_tells_the_prompts_that_a_full_context_shortened():
    episode = played(Scripted(*["<do>up</do>"] * 6), context=150)
    record = Record.of("toy", episode)
    assert record.prompts[0] == "chat" != record.prompts[-1]
    for turn, (step, prompt) in enumerate(zip(episode.steps, record.prompts, strict=True)):
        chat = episode.chat.replace(window=None if prompt == "chat" else prompt)
        messages = chat.messages(episode.steps[:turn], step.observation, step.info)
        assert Characters(False).apply_chat_template(messages) == step.reply.prompt.text
