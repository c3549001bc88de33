"""The published presets against upstream's own code, in the checkouts that two environment variables name.

Upstream's managers get our environments in place of theirs, and stand-ins for the libraries that they do not use here.
"""

import contextlib
import importlib
import os
import random
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from unittest.mock import MagicMock

import pytest

from agentbench.core.episode import Episode
from agentbench.core.errors import DeadEndError
from agentbench.core.history import Reply
from agentbench.graders.qa import parse_reply
from agentbench.rollout.chats.presets import make_chat
from agentbench.rollout.tasks import make_env

pytestmark = pytest.mark.slow

PACKAGES = "agent_system.environments.env_package"
SKYRL = f"{PACKAGES}.search.third_party.skyrl_gym"
TAGS = [f"<{slash}{name}>" for name in ("action", "think", "search", "answer") for slash in ("", "/")]
PIECES = [
    *TAGS * 3,
    *map(str.upper, TAGS),
    " ",
    "\n",
    "\t",
    "Go to Desk 1",
    "click[Buy Now]",
    "İß",
    "ſ",
    "中",
    "{0}",
    "'",
]


def checkout(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} names no checkout")
    return Path(os.environ[variable])


@pytest.fixture
def load(monkeypatch):
    """Imports a module of a checkout without running the `__init__` of its packages, which would import Ray."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, "ray", None)
    for name in ("torch", "omegaconf", "requests", "datasets", "verl", "verl.utils.tracking", "verl.utils.hdfs_io"):
        monkeypatch.setitem(sys.modules, name, MagicMock(Tensor=type("Tensor", (), {})))

    def load(root, name):
        parts = name.split(".")
        for end in range(1, len(parts)):
            if (package := ".".join(parts[:end])) not in sys.modules and not package.startswith(SKYRL):
                sys.modules[package] = ModuleType(package)
                sys.modules[package].__path__ = [str(root.joinpath(*parts[:end]))]
        return importlib.import_module(name)

    yield load
    for name in [name for name in sys.modules if name.partition(".")[0] in ("agent_system", "search_r1", "scripts")]:
        del sys.modules[name]


def odd_reply(rng):
    return "".join(rng.choices(PIECES, k=rng.randrange(14)))


def projection(load, name):
    return getattr(load(checkout("AGENTBENCH_VERL_AGENT"), f"{PACKAGES}.{name}.projection"), f"{name}_projection")


def manager_of(load, name, envs, projection, window):
    kind = getattr(load(checkout("AGENTBENCH_VERL_AGENT"), "agent_system.environments.env_manager"), name)
    return kind(envs, projection, SimpleNamespace(env=SimpleNamespace(history_length=window)))


def verl_chat(env, **options):
    return make_chat(env, {"chat": "verl-agent", "prompts": checkout("AGENTBENCH_VERL_AGENT"), **options})


def some_reply(episode, rng):
    """The oracle's move, another move, or nonsense."""
    if (draw := rng.random()) < 0.15:
        return odd_reply(rng)
    episode.game.restore(episode.snapshots[-1])
    if "admissible_actions" not in episode.info:
        words = rng.sample(episode.info["question"].split(), 3)
        return f"<think>Hm.</think>\n<search> {' '.join(words)} </search> more" if draw < 0.85 else "<answer>x</answer>"
    action = rng.choice(episode.info["admissible_actions"])
    with contextlib.suppress(DeadEndError):
        action = action if draw < 0.6 else episode.game.oracle_action()
    return f"<think>Hm.</think>\n<action> {action.title()} </action> more"


def compare(episode, manager, rng, reset=None):
    """Play one episode on both sides, and return its prompts, all of which were equal."""
    theirs, prompts = manager.reset(reset)[0], []
    while not episode.done:
        assert episode.messages() == [{"role": "user", "content": theirs["text"][0]}]
        prompts += theirs["text"]
        text = some_reply(episode, rng)
        episode.step(Reply(episode.chat.action(text), text=text))
        theirs, _, dones, _ = manager.step([text])
        assert dones[0] == episode.done
    return prompts


class Household:
    """One of our episodes behind the interface of verl-agent's ALFWorld."""

    def __init__(self, env, task):
        self.episode = Episode(env, task)

    @property
    def get_admissible_commands(self):
        return [list(self.episode.info["admissible_actions"])]

    def reset(self):
        return [self.episode.observation], None, [{}]

    def step(self, actions):
        reward = self.episode.step(actions[0])
        return [self.episode.observation], None, [reward], [self.episode.done], [{}]


class Shop:
    """One of our episodes behind the interface of verl-agent's WebShop."""

    def __init__(self, env, task):
        self.episode = Episode(env, task)

    def reset(self):
        info = self.episode.info
        clickables = [action[len("click[") : -1] for action in info["admissible_actions"]]
        available = {"has_search_bar": info["has_search_bar"], "clickables": clickables}
        return [self.episode.observation], [{"available_actions": available}]

    def step(self, actions):
        reward = self.episode.step(actions[0])
        observations, infos = self.reset()
        return observations, [reward], [self.episode.done], infos


class Search:
    """verl-agent's own search environment, as a batch of one."""

    def __init__(self, env, max_turns):
        self.env, self.max_turns = env, max_turns

    def reset(self, kwargs):
        self.env.reset({"ground_truth": {"target": ["y"]}, "max_turns": self.max_turns})
        return [kwargs], [{}]

    def step(self, actions):
        out = self.env.step(actions[0])
        return ["".join(each["content"].strip() for each in out["observations"])], [out["reward"]], [out["done"]], [{}]


def documents(env, query):
    return [{"document": {"contents": f"{hit.title}\n{hit.text}"}} for hit in env.retriever.search([query], 3)[0]]


def test_alfworld_prompts_equal_those_of_verl_agents_manager(load, real_data):
    project, rng, prompts = projection(load, "alfworld"), random.Random(0), []
    env = make_env("alfworld", {"data": real_data / "alfworld/valid_unseen.tar.xz"})
    for number, task in enumerate(env.task_ids):
        window = (2, 2, 1, 5)[number % 4]
        manager = manager_of(load, "AlfWorldEnvironmentManager", Household(env, task), project, window)
        prompts += compare(Episode(env, task, chat=verl_chat(env, window=window)), manager, rng)
    print(f"ALFWorld: {len(prompts)} equal prompts in {len(env.task_ids)} episodes")
    assert len(prompts) > 1000


def test_webshop_prompts_equal_those_of_verl_agents_manager(load, real_data):
    project, rng, prompts = projection(load, "webshop"), random.Random(0), []
    env = make_env("webshop", {"data": str(real_data / "webshop")})
    shortened = 0
    for number, task in enumerate(env.task_ids[:200]):
        window = (2, 15)[number % 2]
        manager = manager_of(load, "WebshopEnvironmentManager", Shop(env, task), project, window)
        played = compare(Episode(env, task, chat=verl_chat(env, window=window)), manager, rng)
        shortened += sum("[Observation " not in prompt for prompt in played[1:])
        prompts += played
    print(f"WebShop: {len(prompts)} equal prompts in 200 episodes, {shortened} too long for their history")
    assert len(prompts) > 1000
    assert shortened


def test_search_prompts_equal_those_of_verl_agents_manager_and_tool(load, real_data):
    root, rng, prompts = checkout("AGENTBENCH_VERL_AGENT"), random.Random(0), []
    env = make_env("searchqa", {"data": str(real_data / "searchqa/hotpotqa-train-sample.json.xz"), "split": "all"})
    tool = load(root, f"{SKYRL}.tools.search")
    tool.call_search_api = lambda query, **_: ({"result": [documents(env, query)]}, None)
    config = SimpleNamespace(search_url="unused", topk=3, timeout=1, log_requests=False)
    theirs = Search(load(root, f"{SKYRL}.envs.search.env").SearchEnv(config), env.max_turns)
    for number, task in enumerate(tasks := env.task_ids[:100]):
        window = (4, 2)[number % 2]
        manager = manager_of(load, "SearchEnvironmentManager", theirs, projection(load, "search"), window)
        episode = Episode(env, task, chat=verl_chat(env, window=window))
        prompts += compare(episode, manager, rng, episode.info["question"])
    print(f"Search: {len(prompts)} equal prompts in {len(tasks)} episodes")
    assert sum('"result": "Doc 1: ' in prompt for prompt in prompts) > len(tasks)


@pytest.mark.parametrize(("env", "name"), [("alfworld", "alfworld"), ("webshop", "webshop"), ("searchqa", "search")])
def test_the_parsers_equal_verl_agents_projections(load, env, name):
    project, chat, rng = projection(load, name), verl_chat(make_env(env, {})), random.Random(name)
    replies = [odd_reply(rng) for _ in range(20_000)]
    theirs, _ = project(list(replies), *([None] if name == "alfworld" else []))
    assert [chat.action(reply) for reply in replies] == theirs
    assert len(set(theirs)) > 500


@pytest.fixture
def search_r1(load):
    """Search-R1's generation loop, with replies that are text already."""
    kind = load(checkout("AGENTBENCH_SEARCH_R1"), "search_r1.llm_agent.generation").LLMGenerationManager
    tokenizer = MagicMock(batch_decode=lambda texts, **_: texts)
    return kind(tokenizer, None, MagicMock(no_think_rl=False))


def test_the_parser_equals_search_r1s(search_r1):
    chat = make_chat(make_env("searchqa", {}), {"chat": "search-r1", "prompts": checkout("AGENTBENCH_SEARCH_R1")})
    rng = random.Random(0)
    replies = [odd_reply(rng) for _ in range(20_000)]
    _, cut = search_r1._postprocess_responses(replies)
    assert [chat.cut(reply) for reply in replies] == cut
    theirs = list(zip(*search_r1.postprocess_predictions(cut), strict=True))
    assert [parse_reply(chat.action(reply))[:2] for reply in replies] == theirs
    assert len(set(theirs)) > 500


def test_conversations_equal_search_r1s(load, search_r1, real_data):
    root, rng, prompts = checkout("AGENTBENCH_SEARCH_R1"), random.Random(0), 0
    env = make_env("searchqa", {"data": str(real_data / "searchqa/hotpotqa-train-sample.json.xz"), "split": "all"})
    chat = make_chat(env, {"chat": "search-r1", "prompts": root})
    make_prefix = load(root, "scripts.data_process.qa_search_test_merge").make_prefix
    search_r1._batch_search = lambda queries: {"result": [documents(env, query) for query in queries]}
    for task in (tasks := env.task_ids[:100]):
        episode, said = Episode(env, task, chat=chat), ""
        question = episode.info["question"].strip()
        prefix = make_prefix({"question": question if question[-1] == "?" else question + "?"}, "base")
        while not episode.done:
            assert [message["content"] for message in episode.messages()] == ([prefix, said] if said else [prefix])
            prompts += 1
            text = some_reply(episode, rng)
            episode.step(Reply(chat.action(text), text=text))
            _, cut = search_r1._postprocess_responses([text])
            said += cut[0] + search_r1.execute_predictions(cut, "", [True])[0][0]
    print(f"Search-R1: {prompts} equal prompts in {len(tasks)} episodes")
    assert prompts > 2 * len(tasks)
