import functools
import json
import tarfile

import gymnasium

make = functools.partial(gymnasium.make, "agentbench:agentbench/ALFWorld-v0")


@functools.cache
def archived(archive, file="game.tw-pddl"):
    """Each such file of an archive, parsed, by task id."""
    with tarfile.open(archive) as tar:
        found = ((m.name.split("/")[-3:-1], json.load(tar.extractfile(m))) for m in tar if m.name.endswith(file))
        return {"/".join(folders): content for folders, content in found}


def write(path, game):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(game))
    return path


def wander(info, rng):
    """A random admissible command, with every verb as likely as any other."""
    verb = rng.choice(sorted({command.split()[0] for command in info["admissible_actions"]}))
    return rng.choice([command for command in info["admissible_actions"] if command.split()[0] == verb])


def finish(env):
    """How many turns the oracle takes to win."""
    start = env.snapshot().turn
    while not env.snapshot().done:
        assert env.step(env.oracle_action())[4]["valid"]
    assert env.snapshot().success
    return env.snapshot().turn - start
