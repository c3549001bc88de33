from types import SimpleNamespace

import gymnasium
import pytest

import agentbench
from agentbench import Batch, Turn
from agentbench.baselines.agents.scripted.alfworld import Heuristic
from agentbench.core.rng import Rng


def make(**arguments):
    return gymnasium.make("agentbench/ALFWorld-v0", **{"split": "test", **arguments})


class Blind:
    """A turn cut down to what a model is shown."""

    def __init__(self, turn):
        self.observation, self.info = turn.observation, self.shown(turn.info)
        self.history = [step._replace(info=self.shown(step.info)) for step in turn.history]

    @staticmethod
    def shown(info):
        return {"admissible_actions": info["admissible_actions"]}


def play(env, count=None, prelude=None):
    """The episodes of the first tasks. `prelude(episode)` plays for as long as it gives an action."""
    batch = Batch(env, list(env.task_ids)[:count], group_size=1)
    while not batch.done:
        batch.step([(prelude and prelude(e)) or Heuristic().act([Blind(Turn(e, 0))])[0] for e in batch.active])
    return [episode for (episode,) in batch.groups]


def rate(episodes):
    return sum(episode.info["success"] for episode in episodes) / len(episodes)


def actions(episode):
    return [step.reply.action for step in episode.steps]


def all_valid(episodes):
    return all(info["valid"] for e in episodes for info in (e.info, *(step.info for step in e.steps)))


def test_it_wins_nine_in_ten_of_the_real_unseen_games(real_data):
    episodes = play(make(data=real_data / "alfworld" / "valid_unseen.tar.xz"))
    assert len(episodes) == 134
    assert rate(episodes) >= 0.9
    assert all_valid(episodes)


def test_it_wins_generated_games_by_searching():
    episodes = play(make())
    assert rate(episodes) >= 0.9
    assert all_valid(episodes)
    oracle = agentbench.evaluate(make(), "oracle").episodes()
    assert sum(len(ours.steps) > len(its.actions) for ours, its in zip(episodes, oracle, strict=True)) > 50


@pytest.mark.parametrize(("dialect", "rules"), [("put", "upstream"), ("put", "strict"), ("move", "strict")])
def test_it_plays_either_dialect_under_either_rules(dialect, rules):
    episodes = play(make(dialect=dialect, rules=rules), 18)
    assert rate(episodes) >= 0.9
    assert all_valid(episodes)
    assert any(action.startswith(f"{dialect} ") for action in actions(episodes[0]))


def test_it_takes_from_a_neighbour_that_the_text_never_described():
    def unannounced(episode):
        taken = [action.partition(" from ")[2] for action in actions(episode) if action.startswith("take ")]
        return [place for place in taken if not {f"go to {place}", f"open {place}"} & set(actions(episode))]

    assert any(map(unannounced, play(make(split="dev"), 60)))


def test_it_takes_over_from_random_play_and_sets_a_wrong_thing_down():
    def wander(episode):
        options = episode.info["admissible_actions"]
        grabs = [action for action in options if action.startswith("take ")]
        return len(episode.steps) < 12 and Rng(episode.task, len(episode.steps)).choice(grabs or options)

    episodes = play(make(max_turns=120), 30, wander)
    assert rate(episodes) == 1
    assert all_valid(episodes)


def test_it_moves_on_from_a_receptacle_that_refuses_what_it_holds():
    opening = "you see a desk 1, a sidetable 1, and a bed 1.\n\nYour task is to: put a pen in desk."
    at_bed, at_desk = ("examine bed 1", "go to desk 1"), ("examine desk 1", "go to bed 1")
    script = [
        (opening, ("go to bed 1", "go to desk 1", "go to sidetable 1")),
        ("You arrive at bed 1. On the bed 1, you see a mug 1.", (*at_bed, "take mug 1 from bed 1")),
        ("You pick up the mug 1 from the bed 1.", (*at_bed, "examine mug 1")),
    ]

    def choice(*offered):
        arrival = ("You arrive at desk 1. On the desk 1, you see nothing.", (*at_desk, "examine mug 1", *offered))
        steps = [SimpleNamespace(observation=o, info={"admissible_actions": a}) for o, a in (*script, arrival)]
        return Heuristic().act([SimpleNamespace(**vars(steps[-1]), history=steps[:-1])])

    assert choice("put mug 1 in/on desk 1") == ["put mug 1 in/on desk 1"]
    assert choice() == ["go to sidetable 1"]


def test_a_task_that_it_cannot_read_gets_an_admissible_action():
    (episode,) = Batch(make(), make().task_ids[:1], group_size=1).active
    turn = Turn(episode, 0)
    turn.observation = turn.observation.partition("Your task")[0] + "Your task is to: tidy up."
    assert Heuristic().act([turn])[0] in turn.info["admissible_actions"]
