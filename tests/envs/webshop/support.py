"""A small shop in upstream's file format, and the real one with its recordings."""

import json
import lzma

import gymnasium


def make(**arguments):
    return gymnasium.make("agentbench:agentbench/WebShop-v0", **{"split": "all", **arguments})


def make_real(real_data, **arguments):
    folder = real_data / "webshop"
    return make(**{"data": folder, "nouns": folder / "title_nouns_sm380.json.xz", **arguments})


def recorded(real_data, name):
    with lzma.open(real_data / "webshop" / f"{name}.xz", "rt", encoding="utf-8") as file:
        return [json.loads(line) for line in file] if name.endswith(".jsonl") else json.load(file)


def item(asin, title, *, price="$12.50", options=None, wish=None, human=(), attributes=("sturdy",), **fields):
    """A listing, its entry among the attributes, and its human instructions as (text, options)."""
    listing = {
        "asin": asin,
        "name": title,
        "full_description": "",
        "small_description": [""],
        "pricing": price,
        "customization_options": {
            group: [{"value": value} for value in values] for group, values in (options or {}).items()
        },
        "category": "garden",
        "query": title.split()[-1].lower(),
        "product_category": f"Home › {title.split()[-1]}",
        **fields,
    }
    entry = {"attributes": list(attributes)}
    if wish:
        entry |= {"instruction": wish, "instruction_attributes": ["sturdy"]}
    asked = [
        {"instruction": text, "instruction_attributes": ["sturdy"], "instruction_options": values}
        for text, values in human
    ]
    return listing, entry, asked


def write_shop(folder, items):
    folder.mkdir(exist_ok=True)
    contents = {
        "items_shuffle.json": [listing for listing, _, _ in items],
        "items_ins_v2.json": {listing["asin"]: entry for listing, entry, _ in items},
        "items_human_ins.json": {listing["asin"]: asked for listing, _, asked in items if asked},
    }
    for name, content in contents.items():
        (folder / name).write_text(json.dumps(content))
    return folder


ITEMS = [
    item(
        "LAMP",
        "Brass Desk Lamp",
        price="$21.00 - $28.00",
        options={"size": ["small", "large"], "color": ["red", "black2626", 'café <"noir">']},
        wish="Find me a lamp",
        human=[("a red lamp, please.", ["red"]), ("a lamp of no such size", ["gigantic"])],
        full_description="Lights a desk.",
        small_description=["Heavy base", "", "Long cord"],
    ),
    item(
        "RUG",
        "Woven Rug",
        options={"length": ["2 m", "3 m"], "width": ["2 m", "1 m [narrow]"], "extra": ["description"]},
        wish="Find me a rug",
    ),
    item("VASE", "Glass Vase", price="$985.00", wish="Find me a vase"),
    *(item(f"MUG{number:02}", f"Plain {number} Mug", category="kitchen") for number in range(60)),
]


def task_of(env, *words):
    """The first task whose instruction holds all the words."""
    return next(task for task in env.task_ids if all(word in env.goal(task).text for word in words))


def play(env, task, *actions):
    """The last observation and info after some actions."""
    observation, info = env.reset(options={"task": task})
    for action in actions:
        observation, *_, info = env.step(action)
    return observation, info


def finish(env):
    """Let the oracle end the episode, and return its actions. Each must be valid, and the last must win."""
    actions = []
    while not env.snapshot().done:
        actions.append(env.oracle_action())
        info = env.step(actions[-1])[4]
        assert info["valid"], (info, actions)
    assert env.snapshot().success, (info, actions)
    return actions
