"""The `verl-agent` and `search-r1` presets, on files in upstream's form that hold wording of our own."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import agentbench
from agentbench import DataError, Reply, UsageError
from agentbench.core.episode import Episode
from agentbench.evaluation.suites.loading import load_suite
from agentbench.rollout.chats.presets import make_chat
from agentbench.rollout.chats.prompt_files import read_prompts
from agentbench.rollout.llm_agent import LLMAgent
from agentbench.rollout.tasks import make_env
from agentbench.rollout.tokens import ChatTokenizer
from tests.rollout.test_tokens import Characters, Scripted
from tests.servers import serve

PROMPTS = "agent_system/environments/prompts"
FILES = {
    f"{PROMPTS}/alfworld.py": '''\
raise SystemExit("this file must not be run")
ALFWORLD_TEMPLATE_NO_HIS = """
Room: {current_observation} [{admissible_actions}]
"""
ALFWORLD_TEMPLATE = """{task_description}|{step_count},{history_length},{current_step}|{action_history}|\\
{current_observation}|{admissible_actions}"""
''',
    f"{PROMPTS}/webshop.py": """\
WEBSHOP_TEMPLATE_NO_HIS = "Café {{1}}|{task_description}|{current_observation}|{available_actions}"
WEBSHOP_TEMPLATE = "Later|{action_history}|{current_observation}"
""",
    f"{PROMPTS}/search.py": """\
SEARCH_TEMPLATE_NO_HIS = "Find: {task_description}"
SEARCH_TEMPLATE = "{task_description}|{step_count}|{memory_context}"
""",
    "scripts/data_process/qa_search_test_merge.py": '''\
def make_prefix(dp, template_type):
    question = dp["question"]
    return f"""Use <search> {{freely}}. \\
Riddle: {question}\\n"""
''',
    "search_r1/llm_agent/generation.py": """\
def execute_predictions(next_obs, found):
    next_obs.append(f"<information>{found}</information>")
    next_obs.append(f"\\nOops, no <search>.\\n")
""",
}
PAIRS = [("verl-agent", "alfworld"), ("verl-agent", "webshop"), ("verl-agent", "searchqa"), ("search-r1", "searchqa")]


@pytest.fixture
def root(tmp_path):
    for name, text in FILES.items():
        (path := tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    return tmp_path / "checkout"


def begin(root, preset, env, arguments=None, **options):
    env = make_env(env, arguments or {})
    return Episode(env, env.task_ids[0], chat=make_chat(env, {"chat": preset, "prompts": root, **options}))


def say(episode, *texts):
    """Play these replies, and return the last message of the next prompt."""
    for text in texts:
        episode.step(Reply(episode.chat.action(text), text=text))
    return episode.messages()[-1]["content"]


class Model:
    """Writes the oracle's moves as a model would, and keeps the messages that it was sent."""

    privileged = True
    settings = {"version": 1}

    def __init__(self, fails=False):
        self.sent, self.fails = [], fails

    def act(self, turns):
        if self.fails:
            raise RuntimeError("no model")
        self.sent += [turn.messages for turn in turns]
        texts = [turn.chat.text(Reply(turn.env.oracle_action())) for turn in turns]
        return [Reply(turn.chat.action(text), text=text) for turn, text in zip(turns, texts, strict=True)]


def test_alfworld_shows_the_last_two_turns_and_hides_help(root):
    episode = begin(root, "verl-agent", "alfworld")
    opening, commands = episode.observation, episode.info["admissible_actions"]
    listed = "\n ".join(f"'{command}'" for command in commands if command != "help")
    assert "help" in commands
    assert episode.messages() == [{"role": "user", "content": f"\nRoom: {opening} [{listed}]\n"}]
    prompt = say(episode, "Fly", "<action> Inventory </action>", "Swim")
    history = (
        "[Observation 2: 'Nothing happens.', Action 2: 'inventory']\n"
        "[Observation 3: 'You are not carrying anything.', Action 3: 'swim']"
    )
    assert prompt == f"{opening.split('Your task is to: ')[1].strip()}|3,2,4|{history}|Nothing happens.|{listed}"


def test_webshop_drops_the_instruction_from_pages_and_the_history_from_long_prompts(root):
    episode = begin(root, "verl-agent", "webshop")
    first = f"Café {{1}}|{episode.game.goal(episode.task).text}|'Search'|'search[<your query>]',\n'click[search]',"
    assert say(episode) == first
    short = "Later|[Observation 1: ''Search'', Action 1: '{}']|'Search'"
    room = 13_000 - len(short.format(""))
    assert say(episode.branch(0), f"<action>{'x' * room}</action>") == short.format("x" * room)
    assert say(episode, f"<action>{'x' * (room + 1)}</action>") == first


@pytest.mark.parametrize("title", ["Elm", "Elm (tree) of Oz", '"Elm :) (tree"', "Elm (tree"])
def test_verl_agents_search_shows_passages_as_json(root, tmp_path, title):
    (tmp_path / "corpus.jsonl").write_text(json.dumps({"id": "1", "contents": f"{title}\nAn elm (big) grows é."}))
    (tmp_path / "questions.jsonl").write_text(json.dumps({"question": "What grows?", "answer": "elm"}))
    arguments = {"data": str(tmp_path / "questions.jsonl"), "corpus": str(tmp_path / "corpus.jsonl")}
    episode = begin(root, "verl-agent", "searchqa", arguments)
    assert say(episode) == "Find: What grows?"
    found = json.dumps({"result": f"Doc 1: {title}\nAn elm (big) grows é.\n"})
    history = f"Step 1: \n\nStep 2:<search>elm</search> <information>{found}</information>\n"
    assert say(episode, "Hm.", "<think>So.</think><SEARCH> elm </SEARCH>") == f"What grows?|2|{history}"


def test_search_r1_continues_one_message_with_its_own_reminder(root):
    episode = begin(root, "search-r1", "searchqa")
    assert say(episode) == f"Use <search> {{freely}}. Riddle: {episode.info['question']}\n"
    thought = f"<think>I could <search>{episode.info['question']}</search>"
    said = say(episode, "Hm.", thought + " first.</think><answer>no</answer>")
    assert episode.observation.startswith("\n\n<information>Doc 1")
    assert said == f"Hm.\nOops, no <search>.\n{thought}{episode.observation}"


def test_search_r1_cuts_observations_at_500_tokens_and_exports_what_was_sent(root, tmp_path):
    (tmp_path / "corpus.jsonl").write_text(json.dumps({"id": "1", "contents": "Elm\n" + "elm " * 200}))
    (tmp_path / "questions.jsonl").write_text(json.dumps({"question": "What grows", "answer": "elm"}))
    sampler = Scripted("<search>elm</search>", "<answer>elm</answer>")
    run = agentbench.evaluate(
        "searchqa",
        LLMAgent(sampler, ChatTokenizer(Characters()), context=2000, max_tokens=30, batch_size=1),
        env_options={"data": str(tmp_path / "questions.jsonl"), "corpus": str(tmp_path / "corpus.jsonl")},
        agent_options={"chat": "search-r1", "prompts": root},
        out=tmp_path / "run",
    )
    said = "<search>elm</search>" + ("\n\n<information>Doc 1(Title: Elm) " + "elm " * 200)[:500]
    assert Characters().decode(sampler.requests[1].prompt).endswith(f"What grows?\n§\n[assistant]{said}")
    assert agentbench.export(run, tmp_path / "out.jsonl") == 1
    assert json.loads((tmp_path / "out.jsonl").read_text())["messages"][1]["content"] == said + "<answer>elm</answer>"


@pytest.mark.parametrize(
    ("env", "reply", "action"),
    [
        ("alfworld", "<think>not <action>Look</action></think><action>inventory</action>", "look"),
        ("alfworld", "</action><action>look</action>", ""),
        ("alfworld", "X" * 40 + "<action>", "x" * 22 + "<action>"),
        ("webshop", "Y" * 40, "y" * 20),
        ("webshop", "<ACTION>\nclick[Buy Now] </ACTION>", "click[buy now]"),
        ("searchqa", "<answer>a</answer><search> B </search>", "<search>B</search>"),
        ("searchqa", "<Answer> a </Answer><answer>b</answer>", "<answer>a</answer>"),
        ("searchqa", "</search><answer>a</answer>", ""),
    ],
)
def test_verl_agents_parsers_keep_their_quirks(root, env, reply, action):
    assert begin(root, "verl-agent", env).chat.action(reply) == action


@pytest.mark.parametrize(("preset", "env"), PAIRS)
def test_a_run_is_resumed_viewed_and_exported_after_the_files_have_gone(root, tmp_path, preset, env):
    arguments = {"agent_options": {"chat": preset, "prompts": str(root)}, "limit": 1, "out": tmp_path / "run"}
    assert not agentbench.evaluate(env, Model(fails=True), **arguments).complete
    shutil.rmtree(root)
    run = agentbench.evaluate(env, model := Model(), **arguments)
    assert [record.success for record in run.episodes()] == [True]
    assert str(root) not in (tmp_path / "run/run.json").read_text()
    agentbench.view(tmp_path / "run", out=tmp_path / "run.html")
    agentbench.export(tmp_path / "run", tmp_path / "out.jsonl")
    samples = [json.loads(line)["messages"] for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    if preset == "verl-agent":
        assert [sample[:-1] for sample in samples] == model.sent
    else:
        assert [sample[0] for sample in samples] == model.sent[0]
        assert samples[0][1]["content"].startswith(model.sent[-1][1]["content"])


def test_a_run_gives_its_wording_to_another_and_is_not_resumed_with_other_wording(root, tmp_path):
    def play(prompts, out):
        options = {"chat": "verl-agent", "prompts": prompts}
        return agentbench.evaluate("webshop", Model(), agent_options=options, limit=1, out=out)

    assert play(root, tmp_path / "run").configuration == play(tmp_path / "run", None).configuration
    (root / PROMPTS / "webshop.py").write_text(FILES[f"{PROMPTS}/webshop.py"].replace("Later", "Next"), "utf-8")
    with pytest.raises(UsageError, match="holds a run with chat prompts"):
        play(root, tmp_path / "run")


def test_workers_get_the_wording_and_need_no_file(root, tmp_path):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, *arguments, **keywords):
            shutil.rmtree(root, ignore_errors=True)
            return super().submit(*arguments, **keywords)

    (suite := tmp_path / "suite.toml").write_text(
        'name = "mine"\n[[panels]]\nenv = "webshop"\ntasks = 2\nchat.window = 1'
    )
    with Elsewhere(1) as executor:
        run = agentbench.evaluate(
            suite, Model, agent_options={"chat": "verl-agent", "prompts": root}, executor=executor
        )
    assert not root.exists()
    assert [record.success for record in run.episodes()] == [True, True]


def write_suite(folder, chat):
    (folder / "suite.toml").write_text(f'name = "mine"\n[[panels]]\nenv = "webshop"\ntasks = 1\nchat = {{{chat}}}')
    return folder / "suite.toml"


def test_a_suites_digest_covers_the_wording_and_not_the_path(root, tmp_path):
    (root / "chat.toml").write_text(f'chat = "verl-agent"\nprompts = "{PROMPTS}"')
    tables = [f'chat = "verl-agent", prompts = "checkout{rest}"' for rest in ("", f"/{PROMPTS}/webshop.py")]
    digests = {load_suite(write_suite(tmp_path, table)).digest for table in (*tables, 'chat = "checkout/chat.toml"')}
    assert len(digests) == 1
    (root / PROMPTS / "webshop.py").write_text(FILES[f"{PROMPTS}/webshop.py"].replace("Later", "Next"), "utf-8")
    assert load_suite(tmp_path / "suite.toml").digest not in digests


def test_a_suite_fixes_the_wording(root, tmp_path):
    suite = load_suite(write_suite(tmp_path, 'chat = "verl-agent", prompts = "checkout"'))
    for options in ({}, {"chat": "verl-agent", "prompts": root}):
        assert agentbench.evaluate(suite, model := Model(), agent_options=options).complete
        assert model.sent[0][0]["content"].startswith("Café")
    (root / PROMPTS / "webshop.py").write_text(FILES[f"{PROMPTS}/webshop.py"].replace("Later", "Next"), "utf-8")
    with pytest.raises(UsageError, match="the suite fixes prompts"):
        agentbench.evaluate(suite, Model(), agent_options={"prompts": root})
    with pytest.raises(DataError, match="panel 1: the verl-agent preset needs upstream's wording"):
        load_suite(write_suite(tmp_path, 'chat = "verl-agent"'))


@pytest.mark.parametrize(
    ("preset", "env", "place"),
    [
        ("verl-agent", "webshop", f"{PROMPTS}/webshop.py"),
        ("verl-agent", "webshop", PROMPTS),
        ("verl-agent", "webshop", "agent_system"),
        ("search-r1", "searchqa", "scripts/data_process"),
        ("search-r1", "searchqa", "scripts/data_process/qa_search_test_merge.py"),
    ],
)
def test_the_file_its_folder_and_the_root_give_the_same_chat(root, preset, env, place):
    assert begin(root / place, preset, env).chat == begin(root, preset, env).chat


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_wording(root, tmp_path, encoding):
    for name in (f"{PROMPTS}/alfworld.py", f"{PROMPTS}/webshop.py"):
        (tmp_path / "copy.py").write_text(FILES[name], encoding=encoding, newline="\r\n")
        assert read_prompts(tmp_path / "copy.py") == read_prompts(root / name)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"", "holds no published prompts"),
        (b"<html> a page", "is not Python source"),
        (b"x = '\xe9'", "is not UTF-8"),
        (b"#" * 300_000, "over the limit"),
        (b"WEBSHOP_TEMPLATE = 'a'.strip()", "line 1: WEBSHOP_TEMPLATE is computed"),
        (b"WEBSHOP_TEMPLATE = 'a'\nWEBSHOP_TEMPLATE += 'b'", "line 2: WEBSHOP_TEMPLATE is computed"),
        (b"ALFWORLD_TEMPLATE = 'a'", "no WEBSHOP_TEMPLATE_NO_HIS; .*prompts/webshop.py"),
        (b"WEBSHOP_TEMPLATE = WEBSHOP_TEMPLATE_NO_HIS = '{skills}'", "field 'skills' that cannot be filled"),
        (b"WEBSHOP_TEMPLATE = WEBSHOP_TEMPLATE_NO_HIS = '{task_description.title}'", "cannot be filled"),
        (b"WEBSHOP_TEMPLATE = WEBSHOP_TEMPLATE_NO_HIS = '{task_description:9999999999}'", "cannot be filled"),
        (b"WEBSHOP_TEMPLATE = WEBSHOP_TEMPLATE_NO_HIS = '{'", "is not a template"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, source, message):
    (tmp_path / "file.py").write_bytes(source)
    with pytest.raises((DataError, UsageError), match=message):
        begin(tmp_path / "file.py", "verl-agent", "webshop")


@pytest.mark.parametrize(
    ("preset", "env", "options", "message"),
    [
        ("verl-agent", "textcraft", {}, "is for alfworld, webshop and searchqa"),
        ("search-r1", "webshop", {}, "is for searchqa"),
        ("search-r1", "searchqa", {"prompts": None}, "needs upstream's wording"),
        ("verl-agent", "webshop", {"prompts": "nowhere.py"}, "no such file"),
        ("verl-agent", "webshop", {"prompts": 3}, "must be the path"),
        ("verl-agent", "webshop", {"layout": "turns"}, "has a layout of its own"),
        ("verl-agent", "webshop", {"arguments": {"observation": "text_rich"}}, "pages as text"),
    ],
)
def test_what_a_preset_cannot_do_is_refused(root, preset, env, options, message):
    with pytest.raises(UsageError, match=message):
        begin(root, preset, env, **options)


@pytest.mark.parametrize(("preset", "roles"), [("verl-agent", ["user"]), ("search-r1", ["user", "assistant"])])
def test_a_chat_server_gets_the_presets_layout(root, preset, roles):
    asked = []

    def handle(request):
        asked.append([message["role"] for message in request.json["messages"]])
        text = "<search>elm</search>" if len(asked) == 1 else "<answer>elm</answer>"
        request.send({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})

    with serve(handle) as url:
        options = {"base_url": url, "chat": preset, "prompts": root}
        assert agentbench.evaluate("searchqa", "openai:m", agent_options=options, limit=1).complete
    assert asked == [["user"], roles]
