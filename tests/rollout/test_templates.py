"""Tool calls, reasoning and dates under chat templates: small ones of our own, and the real ones that TRL ships."""

import importlib.util
import json
from pathlib import Path

import pytest

from agentbench import Episode, UsageError
from agentbench.rollout.driver import rollout
from agentbench.rollout.llm_agent import LLMAgent
from agentbench.rollout.resolve import resolve_agent
from agentbench.rollout.sampler import Completion
from agentbench.rollout.tokens import ChatTokenizer, trajectory
from tests.toy import Count

pytestmark = pytest.mark.slow

END = "<|end|>"
ACTIONS = ("up", "up", "stop")
SPECIAL = ["<think>", "</think>", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]"]


def own(call):
    """A template that writes the function `f` of the call `c` in this way."""
    return (
        "{{ tools | tojson }}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
        "{% for c in m.tool_calls %}{% set f = c.function %}" + call + "{% endfor %}<|end|>{% endfor %}<|assistant|>"
    )


def real(name):
    return (Path(importlib.util.find_spec("trl").origin).parent / "chat_templates" / f"{name}.jinja").read_text("utf-8")


def hermes(action):
    return f"<tool_call>\n{json.dumps({'name': 'act', 'arguments': {'command': action}})}\n</tool_call>"


def llama(action):
    return json.dumps({"name": "act", "parameters": {"command": action}})


def mistral(action):
    return f"[TOOL_CALLS][{json.dumps({'name': 'act', 'arguments': {'command': action}})}]"


def xml(action):
    return f"<tool_call>\n<function=act>\n<parameter=command>\n{action}\n</parameter>\n</function>\n</tool_call>"


def glm(action):
    return f"<tool_call>act<arg_key>command</arg_key><arg_value>{action}</arg_value></tool_call>"


THOUGHT = f"Not {hermes('wait')}\n</think>\n\n"
OWN = {
    "qwen": own("<tool_call>\n{{ f | tojson }}\n</tool_call>"),
    "llama": own('{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}'),
    "mistral": own('[TOOL_CALLS][{{ (f | tojson)[:-1] }}, "id": "{{ c.id }}"}]'),
}
# By template: a model's reply, and whether the template writes that reply back as it is.
FORMS = {
    "qwen": (hermes, True),
    "llama": (llama, True),
    "mistral": (mistral, False),
    "qwen2_5": (hermes, True),
    "qwen3": (lambda action: f"<think>\n{THOUGHT}{hermes(action)}", True),
    "qwen3_5_think": (lambda action: THOUGHT + xml(action), True),
    "qwen3_coder": (lambda action: xml(action).replace("\n", " "), False),
    "llama3_2": (llama, True),
    "mistral_medium_3_5": (lambda action: f'[TOOL_CALLS]act[ARGS]{{"command": "{action}"}}', True),
    "glm5_1": (lambda action: f"Hm.</think>{glm(action)}", True),
}


def make_tokenizer(template):
    from agentbench.baselines.language.toy import model

    tokenizer = model.make_tokenizer([])
    tokenizer.add_tokens(SPECIAL, special_tokens=True)
    tokenizer.chat_template, tokenizer.bos_token = template, "<|system|>"
    return tokenizer


class Speaker:
    """Goes on with the turn's reply up to the next stop string, or to the end token."""

    def __init__(self, tokenizer, replies):
        self.tokenizer, self.replies = tokenizer, replies

    def sample(self, requests):
        (request,) = requests
        said, turn = divmod(request.seed[2], 2**32)
        rest = self.tokenizer.encode(self.replies[turn] + END)[said:]
        size = next(n for n in range(999) if self.tokenizer.decode(rest[:n]).endswith((*request.stop, END)))
        return [Completion(tuple(rest[:size]), [0.0] * size, "end" if size == len(rest) else "stop")]


def play(template, replies, chat="tools", **options):
    env, tokenizer = Count(max_turns=len(replies)), make_tokenizer(template)
    tokens = ChatTokenizer(tokenizer, **options)
    made = LLMAgent(Speaker(tokenizer, replies), tokens, context=99999, max_tokens=999, batch_size=1)
    agent = resolve_agent(made, env, {"chat": chat})
    return rollout(agent, [Episode(env, "t1", chat=agent.chat_for(env))], raise_errors=True)[0], tokenizer


@pytest.mark.parametrize("append_only", [False, True], ids=["as the template", "append only"])
@pytest.mark.parametrize("name", FORMS)
def test_native_calls_are_played_and_only_they_are_trained_on(name, append_only):
    form, is_verbatim = FORMS[name]
    replies = list(map(form, ACTIONS))
    episode, tokenizer = play(OWN.get(name) or real(name), replies, append_only=append_only)
    assert (tuple(step.reply.action for step in episode.steps), episode.total_reward) == (ACTIONS, 1)
    sequences, _ = trajectory(episode)
    assert len(sequences) == (1 if append_only or is_verbatim else 3)
    trained = [tokenizer.decode(each.ids[span.start : span.stop]) for each in sequences for span in each.spans]
    assert [text.removesuffix(END) for text in trained] == replies
    first, second, _ = (step.reply.prompt for step in episode.steps)
    if is_verbatim or not append_only:
        assert tokenizer.decode(second.ids) == second.text
    else:
        before, _, after = tokenizer.decode(second.ids).partition(first.text + replies[0])
        assert (before, second.text.endswith(after), "at 1 of 2" in after) == ("", True, True)
        assert after.startswith((END, "<|im_end|>"))


def test_a_reply_without_a_call_costs_the_turn_and_the_sequence_goes_on():
    episode, _ = play(real("qwen2_5"), ["Hello.", *map(hermes, ACTIONS)])
    assert (episode.total_reward, len(trajectory(episode).sequences)) == (1, 1)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("smollm2", {}, "has no tools"),
        ("qwen2_5", {"plain": True}, "has no tools"),
        ("gptoss", {}, "cannot read"),
        ("olmo3_instruct", {}, "cannot read"),
        ("qwen2_5", {"template_options": {"tokenize": True}}, "cannot set tokenize"),
    ],
)
def test_a_template_that_cannot_serve_is_refused(name, options, message):
    with pytest.raises(UsageError, match=message):
        play(real(name), [hermes("up")], **options)


def first_prompt(template, **options):
    return play(template, ["<do>up</do>"], None, **options)[0].steps[0].reply.prompt.text


def test_templates_get_a_fixed_date_and_the_users_arguments():
    assert first_prompt('\n  {% if 1 %}{{ strftime_now("%A, %B %-d, %Y %H:%M") }}{% endif %}') == (
        "\nFriday, July 26, 2024 00:00"
    )
    assert "Today Date: 26 Jul 2024" in first_prompt(real("llama3_2"))
    assert "Current date: 2024-07-26" in first_prompt(real("gptoss"))
    assert first_prompt(real("qwen3"), template_options={"enable_thinking": False}).endswith("</think>\n\n")


def test_reasoning_that_the_template_opened_is_opened_once_in_a_message_that_is_continued():
    env, tokenizer = Count(max_turns=2), make_tokenizer(real("deepseek_r1_distill"))
    sampler = Speaker(tokenizer, ["Not <do>stop</do>.</think><do>up</do>", "<do>up</do>"])
    made = LLMAgent(sampler, ChatTokenizer(tokenizer), context=9999, max_tokens=99, batch_size=1)
    (episode,) = rollout(resolve_agent(made, env, {}), [Episode(env, "t1", chat=env.chat.replace(layout="continue"))])
    prompt = episode.steps[1].reply.prompt
    assert (episode.observation, prompt.text.count("<think>")) == ("at 2 of 2", 1)
    assert (tokenizer.decode(prompt.ids), len(trajectory(episode).sequences)) == (prompt.text, 1)
