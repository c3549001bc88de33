"""How far results fall short of the best known scores, and of published means."""

from collections.abc import Mapping

from agentbench.core.env import AnyEnv
from agentbench.evaluation import statistics
from agentbench.evaluation.stored import Gap, Published, Summary


def with_gaps(summary: Summary, game: AnyEnv, scores: Mapping[str, float]) -> Summary:
    """The summary with its `gap` and `published`, given each task's mean score."""

    def gap(score: float, best: float) -> float:
        share = (best - score if game.higher_is_better else score - best) / abs(best)
        return round(share, 12) + 0.0  # One total, added up in two orders, is no gap.

    # No share can be taken of a best of 0.
    known = {task: best for task in scores if (best := game.best_known(task)) and best.score}
    changes: dict[str, object] = {}
    if known:
        share = statistics.average([gap(scores[task], best.score) for task, best in known.items()], rates=False)
        changes["gap"] = Gap(tasks=len(known), kinds=sorted({best.kind for best in known.values()}), share=share)
    if summary.score is not None:
        changes["published"] = [
            Published(label=label, mean=mean, gap=gap(summary.score.mean, mean) if same else None)
            for label, mean, same in game.published_means(scores.keys())
        ]
    return summary.model_copy(update=changes)
