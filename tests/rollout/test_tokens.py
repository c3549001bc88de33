"""The token trajectory of an `LLMAgent`, with a tokenizer of single characters and a scripted sampler."""

import pytest

from agentbench import Episode
from agentbench.evaluation.schema import Record
from agentbench.rollout.driver import rollout
from agentbench.rollout.llm_agent import ContextOverflowError, LLMAgent, ReasoningLimitError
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

    def get_chat_template(self, *_):
        return ""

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


class Speaker:
    """Says one reply at each turn, and stops as a real sampler does: at a stop string anywhere, or at the limit."""

    def __init__(self, reply):
        self.reply, self.said, self.requests = reply, "", []

    def sample(self, requests):
        (request,) = requests
        self.requests.append(request)
        self.said = self.said if request.seed[2] >> 32 else ""
        text, reason = "", "length"
        for letter in self.reply[len(self.said) :][: request.max_tokens]:
            text += letter
            if text.endswith((*request.stop, END)):
                reason = "end" if letter == END else "stop"
                break
        self.said += text
        return [Completion(tuple(map(ord, text)), [-ord(letter) for letter in text], reason)]


class Opening(Characters):
    """Opens the reasoning in the prompt, as the templates of DeepSeek-R1 and Qwen3.5 do."""

    def apply_chat_template(self, messages, **options):
        return super().apply_chat_template(messages) + "<think>\n"


def spoken(reply, tokenizer=None, chat=None, **limit):
    env, sampler = Count(max_turns=3), Speaker(reply)
    tokens = ChatTokenizer(tokenizer or Characters())
    made = LLMAgent(sampler, tokens, context=9999, batch_size=1, **{"max_tokens": 99, **limit})
    agent = resolve_agent(made, env, chat or {})
    return rollout(agent, [Episode(env, "t3", chat=agent.chat_for(env))])[0], sampler


THOUGHT = "not <do>stop</do>, nor </do>\n</think><do>up</do>"


@pytest.mark.parametrize("layout", ["turns", "continue"])
@pytest.mark.parametrize("opened", [False, True], ids=["by the model", "by the template"])
def test_a_stop_string_in_reasoning_is_sampled_past_and_the_whole_reply_is_trained_on(layout, opened):
    # In the `continue` layout, a template can open the first reply's reasoning only.
    reply = THOUGHT if opened and layout == "turns" else f"<think>\n{THOUGHT}"
    episode, sampler = spoken(reply + " more", Opening() if opened else None, {"layout": layout})
    assert [step.reply.action for step in episode.steps] == ["up"] * 3
    (sequence,), logprobs = trajectory(episode)
    assert trained_text([sequence]) == [reply * 3]
    assert logprobs == [[-ord(letter) for letter in reply]] * 3
    assert len({request.seed for request in sampler.requests}) == len(sampler.requests) == 9
    assert all(sequence.ids[: len(request.prompt)] == request.prompt for request in sampler.requests)


@pytest.mark.parametrize("max_tokens", [24, 30], ids=["at a quoted stop string", "after one"])
@pytest.mark.parametrize("is_default", [True, False])
def test_reasoning_that_fills_the_limit_is_an_error_unless_somebody_chose_the_limit(max_tokens, is_default):
    episode, _ = spoken(f"<think>{THOUGHT}", max_tokens=max_tokens, max_tokens_is_default=is_default)
    if is_default:
        assert isinstance(episode.failure.error, ReasoningLimitError)
        assert f"max_tokens={max_tokens}" in str(episode.failure.error)
    else:
        assert [(step.reply.cut_off, step.reply.completion_tokens) for step in episode.steps] == [
            (True, max_tokens)
        ] * 3
        assert (episode.failure, episode.observation) == (None, "at 0 of 4")


def test_an_observation_that_the_model_begins_to_make_up_is_in_no_later_prompt():
    episode, _ = spoken("Action: up\nObservation: at 9", chat={"chat": "react"})
    (sequence,), logprobs = trajectory(episode)
    assert Characters().decode(episode.steps[-1].reply.prompt.ids) == episode.steps[-1].reply.prompt.text
    assert trained_text([sequence]) == ["Action: up" * 3 + "\nObservation"]
    assert list(map(len, logprobs)) == list(map(len, sequence.spans))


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
