"""Training on a text environment with TRL's stock `GRPOTrainer`."""

import importlib.util
from collections.abc import Iterable
from typing import Any

import gymnasium

from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError, missing_extra, require_count
from agentbench.rollout.tasks import choose_tasks, make_env

__all__ = ["grpo_arguments"]


def grpo_arguments(
    env: gymnasium.Env[Any, Any],
    *,
    tasks: Iterable[str] | None = None,
    eval_env: gymnasium.Env[Any, Any] | None = None,
    eval_tasks: Iterable[str] | None = None,
    max_tokens: int = 500,
) -> dict[str, Any]:
    """The keywords that make a `GRPOTrainer` play `env`: its data sets, `rollout_func` and `reward_funcs`.

    `tasks` are all of the environment's by default. `eval_env` or `eval_tasks` adds an evaluation data set.
    `max_tokens` bounds one reply; the trainer's `max_completion_length` bounds a whole episode.
    """
    if importlib.util.find_spec("trl") is None:
        raise missing_extra("training with TRL", "trl")
    require_count("max_tokens", max_tokens)
    games = {"train": _growing(env)}
    if eval_env is not None or eval_tasks is not None:
        games["eval"] = _growing(env if eval_env is None else eval_env)
    given = {"train": tasks, "eval": eval_tasks}
    chosen = {use: list(choose_tasks(game, given[use], None)) for use, game in games.items()}

    from datasets import Dataset

    from agentbench.integrations.trl.rollout import Rollouts, episode_return

    # A rollout function is given only the prompts, so they name the tasks: two tasks may open with the same words.
    columns = {use: {"prompt": [f"{use}/{task}" for task in ids], "task": ids} for use, ids in chosen.items()}
    return {
        **{f"{use}_dataset": Dataset.from_dict(each) for use, each in columns.items()},
        "rollout_func": Rollouts(games, max_tokens),
        "reward_funcs": [episode_return],
    }


def _growing(env: gymnasium.Env[Any, Any]) -> AnyEnv:
    """A private copy of an environment in which each prompt extends the last."""
    if isinstance(env, str):
        raise UsageError(f"TRL takes an environment, not the name {env!r}; make it with gymnasium.make")
    game = make_env(env, None)
    if game.chat is None:
        raise UsageError(f"TRL needs a text environment, which {game.id} is not")
    cause = "TRL trains on an episode as one growing sequence, which"
    cure = "or use agentbench train"
    if game.chat.layout == "rebuild":
        raise UsageError(f"{cause} the rebuild layout is not; set env.chat = env.chat.replace(layout='turns'), {cure}")
    if game.chat.window is not None and game.chat.window < game.max_turns - 1:
        raise UsageError(f"{cause} a chat window cuts; set env.chat = env.chat.replace(window=None), {cure}")
    return game
