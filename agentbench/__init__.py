"""Deterministic, branchable agent benchmarks behind `gymnasium.make`. Importing this registers them."""

from typing import TYPE_CHECKING

from agentbench.core import VERSION as _VERSION
from agentbench.core import registry as _registry
from agentbench.core.errors import AgentBenchError, DataError, DeadEndError, NoOracleError, ServerError, UsageError
from agentbench.core.imports import lazy_exports as _lazy_exports
from agentbench.core.registry import list_envs, register_env

if TYPE_CHECKING:
    from agentbench.baselines.credit_benchmark.run import measure_credit
    from agentbench.baselines.study.results import Study
    from agentbench.baselines.study.run import study
    from agentbench.baselines.training.schema import Training
    from agentbench.baselines.training.train import train
    from agentbench.core.chat import Chat
    from agentbench.core.env import Env, Outcome, Snapshot
    from agentbench.core.episode import Batch, Episode
    from agentbench.core.history import Reply
    from agentbench.core.options import EnvOptions
    from agentbench.core.rng import Rng
    from agentbench.core.text_env import TextEnv
    from agentbench.envs.retrieval import Hit, Retriever
    from agentbench.evaluation.compare import Comparison
    from agentbench.evaluation.determinism.check import check
    from agentbench.evaluation.evaluate import evaluate
    from agentbench.evaluation.export import export
    from agentbench.evaluation.runs.run import Run
    from agentbench.leaderboard.comparing import compare
    from agentbench.leaderboard.site.build import build_board
    from agentbench.leaderboard.submitter import submit
    from agentbench.leaderboard.verifier import verify
    from agentbench.leaderboard.viewer.view import view
    from agentbench.rollout.agent import Ending, Turn

__version__ = _VERSION

__all__ = [
    "AgentBenchError",
    "Batch",
    "Chat",
    "Comparison",
    "DataError",
    "DeadEndError",
    "Ending",
    "Env",
    "EnvOptions",
    "Episode",
    "Hit",
    "NoOracleError",
    "Outcome",
    "Reply",
    "Retriever",
    "Rng",
    "Run",
    "ServerError",
    "Snapshot",
    "Study",
    "TextEnv",
    "Training",
    "Turn",
    "UsageError",
    "build_board",
    "check",
    "compare",
    "evaluate",
    "export",
    "list_envs",
    "measure_credit",
    "register_env",
    "study",
    "submit",
    "train",
    "verify",
    "view",
]

_registry.register("SearchQA", version=0, family="searchqa", summary="Answer questions by searching a corpus")
_registry.register("TextCraft", version=0, family="textcraft", summary="Craft a Minecraft item from its recipes")
_registry.register("ALFWorld", version=0, family="alfworld", summary="Do a household task in a room of text")
_registry.register("WebShop", version=0, family="webshop", summary="Find and buy the product that a shopper asks for")
for _name, _summary in (
    ("Orienteering", "Collect the most prize on a tour of limited length"),
    ("PCTSP", "Collect enough prize at the least length and penalties"),
    ("StochasticPCTSP", "PCTSP with prizes that are revealed on arrival"),
    ("Knapsack", "Pack the most value within a capacity"),
):
    _registry.register(_name, version=0, family="combinatorial", summary=_summary, vector=True)
_registry.register("MetaPointMaze", version=0, family="meta", summary="Find a hidden goal, and again", vector=True)
for _name, _summary in (
    ("MetaWorldML1", "Adapt a robot arm to new hidden goals of one family of tasks"),
    ("MetaWorldML10", "Adapt a robot arm to 5 new families of tasks, after 10"),
    ("MetaWorldML45", "Adapt a robot arm to 5 new families of tasks, after 45"),
):
    _registry.register(_name, version=0, family="meta", summary=_summary, extra="metaworld")

_LAZY = {
    "Batch": "core.episode",
    "Chat": "core.chat",
    "Comparison": "evaluation.compare",
    "Ending": "rollout.agent",
    "Env": "core.env",
    "EnvOptions": "core.options",
    "Episode": "core.episode",
    "Hit": "envs.retrieval",
    "Outcome": "core.env",
    "Reply": "core.history",
    "Retriever": "envs.retrieval",
    "Rng": "core.rng",
    "Run": "evaluation.runs.run",
    "Snapshot": "core.env",
    "Study": "baselines.study.results",
    "TextEnv": "core.text_env",
    "Training": "baselines.training.schema",
    "Turn": "rollout.agent",
    "build_board": "leaderboard.site.build",
    "check": "evaluation.determinism.check",
    "compare": "leaderboard.comparing",
    "evaluate": "evaluation.evaluate",
    "export": "evaluation.export",
    "measure_credit": "baselines.credit_benchmark.run",
    "study": "baselines.study.run",
    "submit": "leaderboard.submitter",
    "train": "baselines.training.train",
    "verify": "leaderboard.verifier",
    "view": "leaderboard.viewer.view",
}

__getattr__, __dir__ = _lazy_exports(globals(), _LAZY)
