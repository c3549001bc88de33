"""Pure scoring functions, usable without an environment. Each name starts with the kind of task that it scores."""

from agentbench.graders.combinatorial import knapsack_grade, orienteering_grade, pctsp_grade
from agentbench.graders.crafting import crafting_success
from agentbench.graders.household import household_success
from agentbench.graders.qa import qa_em, qa_f1, qa_format_reward, qa_hardened_em, qa_normalize, qa_sub_em
from agentbench.graders.shopping import shopping_reward

__all__ = [
    "crafting_success",
    "household_success",
    "knapsack_grade",
    "orienteering_grade",
    "pctsp_grade",
    "qa_em",
    "qa_f1",
    "qa_format_reward",
    "qa_hardened_em",
    "qa_normalize",
    "qa_sub_em",
    "shopping_reward",
]
