"""Random edits of a game file that cannot change play. Each takes the game and a `random.Random`."""

import json
import re

from agentbench.envs.alfworld.loading import pddl

BLOCK = re.compile(r'"""(.*?)"""', re.DOTALL)
STRING = re.compile(r'(""".*?"""|"[^"]*")', re.DOTALL)
ACTION = re.compile(r"^action .*?^\}", re.DOTALL | re.MULTILINE)
REMARKS = ("note", 'a "quote', "(unclosed", "action help {", '"Your task is to: rest."', "put {o} in/on {r}", "café")


def _written(node):
    return node if isinstance(node, str) else f"({' '.join(map(_written, node))})"


def _edit_pddl(game, change):
    """`change` sees every list, innermost first."""

    def walk(node):
        return node if isinstance(node, str) else change([walk(part) for part in node])

    trees = {key: ["define", *pddl.parse(pddl.tokens(game[key]), key)] for key in ("pddl_domain", "pddl_problem")}
    return game | {key: _written(walk(tree)) for key, tree in trees.items()}


def _edit_rules(game, rng, change):
    """`change` sees the rules of every block."""

    def edited(block):
        return f'"""{json.dumps(change(json.loads(block[1])), indent=rng.choice([None, 1]))}"""'

    return game | {"grammar": BLOCK.sub(edited, game["grammar"])}


def _shuffled(items, rng):
    return rng.sample(list(items), len(items))


def reorder_pddl(game, rng):
    def change(node):
        if node[:1] in (["and"], ["or"], [":init"], [":predicates"], [":types"], [":requirements"]):
            return [node[0], *_shuffled(node[1:], rng)]
        actions = [part for part in node if part[:1] == [":action"]]
        return [part for part in node if part not in actions] + _shuffled(actions, rng)

    return _edit_pddl(game, change)


def reorder_parameters(game, rng):
    def change(node):
        if node[:1] != [":action"]:
            return node
        parameters = [word for name, kind in _shuffled(pddl.typed(node[3]), rng) for word in (name, "-", kind)]
        return [*node[:3], parameters, *node[4:]]

    return _edit_pddl(game, change)


def nest_conjunctions(game, rng):
    return _edit_pddl(game, lambda node: [*node[:2], ["and", *node[2:]]] if node[:1] == ["and"] and node[2:] else node)


def change_costs(game, rng):
    return _edit_pddl(game, lambda node: [*node[:2], str(rng.randint(1, 9))] if node[:1] == ["increase"] else node)


def rename_quantified_variables(game, rng):
    def renamed(node, old, new):
        return [renamed(part, old, new) for part in node] if isinstance(node, list) else new if node == old else node

    return _edit_pddl(
        game, lambda node: renamed(node, node[1][0], f"?v{rng.randrange(10**9)}") if node[:1] == ["exists"] else node
    )


def declare_what_is_never_used(game, rng):
    extras = {":predicates": ["dusty", "?o", "-", "object"], ":types": "ghost"}
    return _edit_pddl(game, lambda node: [*node, extras[node[0]]] if node and node[0] in list(extras) else node)


def deny_what_is_false(game, rng):
    def change(node):
        doors = [fact[1] for fact in node[1:] if fact[0] == "openable"] if node[:1] == [":init"] else []
        return node + [["not", ["opened", door]] for door in doors]

    return _edit_pddl(game, change)


def reorder_rules(game, rng):
    def change(rules):
        return {
            name: [dict(_shuffled(each.items(), rng)) for each in rule] for name, rule in _shuffled(rules.items(), rng)
        }

    return _edit_rules(game, rng, change)


def respell_rules(game, rng):
    def respelled(each):
        condition = rng.choice(["&", "  & "]).join(_shuffled(each.get("condition", "").split(" & "), rng))
        rhs = each["rhs"].replace("{r.name}", "{ r.name }").replace(" + ", "+")
        return {"condition": condition, "rhs": rhs, "weight": rng.randint(1, 5)}

    return _edit_rules(game, rng, lambda rules: {name: list(map(respelled, rule)) for name, rule in rules.items()})


def change_what_is_never_reached(game, rng):
    def change(rules):
        return {name: [*rule, {"rhs": "Never."}] for name, rule in rules.items() if name != "notImplemented"}

    grammar = _edit_rules(game, rng, change)["grammar"].replace("put {o} into {outero}", "stuff {o}")
    return game | {"grammar": f'{grammar}\naction Dance {{ template :: "dance"; feedback :: "No."; }}\n'}


def rename_and_inline_rules(game, rng):
    grammar = game["grammar"].replace("look-variations", f"facing-{rng.randrange(99)}")
    return game | {"grammar": grammar.replace("#CloseObject.feedback#", "You close the {r.name}.")}


def move_help_into_a_rule(game, rng):
    def moved(found):
        return f'"#manual#"; grammar :: """{json.dumps({"manual": [{"rhs": found[1]}]})}"""'

    return game | {"grammar": re.sub(r'"(\nAvailable[^"]*)"', moved, game["grammar"])}


def reorder_actions(game, rng):
    actions = _shuffled(ACTION.findall(game["grammar"]), rng)
    grammar = ACTION.sub(lambda _: actions.pop(), game["grammar"])
    return game | {"grammar": re.sub(r'(template :: "[^"]*";)(\s*)(feedback :: "[^"]*";)', r"\3\2\1", grammar)}


def respace_and_comment(game, rng):
    def gap(sign):
        return rng.choice([" ", "\t", "\n", "\r\n\r\n", f" {sign} {rng.choice(REMARKS)}\n"])

    def respelled(word):
        return word.upper() if rng.random() < 0.3 else word

    texts = {key: pddl.tokens(game[key]) for key in ("pddl_domain", "pddl_problem")}
    texts = {key: "".join(respelled(word) + gap(";") for word in words) for key, words in texts.items()}
    parts = STRING.split(game["grammar"])
    parts[::2] = [re.sub(r"(?<=action )\w+", lambda found: respelled(found[0]), part) for part in parts[::2]]
    parts[::2] = [re.sub(r"\s+", lambda _: gap("#"), part) for part in parts[::2]]
    return game | texts | {"grammar": "".join(parts)}


def add_keys(game, rng):
    extras = {"walkthrough": rng.choice([None, ["look"]]), "solvable": rng.choice([True, 1]), "version": {"n": 3}}
    return dict(_shuffled((game | extras).items(), rng))


# In the order in which they can follow one another.
HARMLESS = (
    reorder_pddl,
    reorder_parameters,
    nest_conjunctions,
    change_costs,
    rename_quantified_variables,
    declare_what_is_never_used,
    deny_what_is_false,
    reorder_actions,
    reorder_rules,
    respell_rules,
    change_what_is_never_reached,
    rename_and_inline_rules,
    move_help_into_a_rule,
    respace_and_comment,
    add_keys,
)
