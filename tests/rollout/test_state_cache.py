import gymnasium

from agentbench import Episode, Turn
from agentbench.rollout.state_cache import EpisodeStateCache


def test_each_observation_is_noted_once_and_a_branch_is_rebuilt():
    calls = []

    def note(notes, action, observation):
        calls.append(action)
        notes.append((action, observation))

    def check(*episodes):
        for episode, notes in zip(episodes, following.at([Turn(each, 0) for each in episodes]), strict=True):
            actions = [None, *(step.reply.action for step in episode.steps)]
            assert notes == list(
                zip(actions, [*(step.observation for step in episode.steps), episode.observation], strict=True)
            )

    following, game = EpisodeStateCache(list, note), gymnasium.make("agentbench/TextCraft-v0")
    first, second = (Episode(game, game.task_ids[0]) for _ in range(2))
    check(first)
    for action in "abc":
        first.step(action)
        check(first)
    assert calls == [None, "a", "b", "c"]

    # The same key, length and last observation, after other actions.
    for action in "xycd":
        second.step(action)
    twin = first.branch(3)
    first.step("d")
    twin.step("e")
    check(second, first, twin)
    check(first)
    check(first.branch(1), first.branch(0))
