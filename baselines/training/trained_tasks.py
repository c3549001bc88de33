"""Keeping a policy from being scored on the tasks that it was trained on. Importing this module needs no torch.

Data without splits is taken whole under any split's name, so its `test` holds the very tasks of its `train`. A policy
that trained on such data lists them in a file beside its weights.
"""

import itertools
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from agentbench.baselines.policies import POLICY_FILE, TRAIN_FILE, read_policy
from agentbench.baselines.training.schema import TrainFile, Training
from agentbench.core import registry
from agentbench.core.digest import digest
from agentbench.core.env import AnyEnv
from agentbench.core.errors import UsageError
from agentbench.core.splits import canonical_split
from agentbench.data.stored import Stored, read_stored
from agentbench.envs.meta.metaworld.env import MetaWorld

FORMAT = 1
FILE = "trained_tasks.json"
AGENTGYM_SPLITS = ("agentgym_train", "agentgym_heldout")
"""TextCraft's second way to split its goals. Each of these has goals of `train`, `dev` and `test`."""
_MOST_TASKS = 200_000
"""Only so many first tasks are recorded or compared, since an environment may generate tasks without end."""
_TOLERATED_SHARE = 0.01
"""Published training and test sets share a few questions, which must not bar the test set."""


class TrainedTasks(Stored):
    """The tasks of a training, and of those before it, that a test split may also hold."""

    format: int = FORMAT
    test_split: str | None = "test"
    """The split of the training's data that holds none of them, if there is one."""
    keys: tuple[str, ...] = ()

    @classmethod
    def read(cls, folder: Path) -> "TrainedTasks":
        """Those of a policy's folder. Most policies have none."""
        return read_stored(folder / FILE, cls, FORMAT, "policy") if (folder / FILE).is_file() else cls()

    @classmethod
    def for_env(cls, folder: Path, env: AnyEnv) -> "TrainedTasks":
        """Those of a policy that goes on to this environment. AgentGym's splits hold goals of its `train` too."""
        listed = cls.read(folder)
        if env.options.split not in AGENTGYM_SPLITS or listed.test_split != "test":
            return listed
        if not (folder / POLICY_FILE).is_file() or read_policy(folder).get("env") != env.id:
            return listed
        training = _training_of(folder)
        arguments = {"data": "builtin", **(training.env_options if training else {}), "split": "train"}
        if arguments["data"] != "builtin":
            return listed
        train = registry.make(env.id, arguments)
        return cls(keys=(*listed.keys, *task_keys(train, train.task_ids)))

    def write(self, folder: Path) -> None:
        """Put them into a policy's folder, if there are any."""
        if self.keys:
            (folder / FILE).write_text(self.model_dump_json(), encoding="utf-8")


def task_keys(env: AnyEnv, tasks: Iterable[str]) -> list[str]:
    """For each task a key that other arguments leave alone: of its question, or else of its id and its goal's line."""

    world = env.options.world_seed if env.builtin_is_generated and env.options.data == "builtin" else None

    def key(task: str) -> str:
        observation, info = env.observe(env.begin(task))
        if isinstance(question := info.get("question"), str):
            return digest(" ".join(question.casefold().split()).rstrip("? "))[:12]
        return digest(world, task, str(observation).strip().rpartition("\n")[2])[:12]

    return [key(task) for task in itertools.islice(tasks, _MOST_TASKS)]


def require_untrained(name: str, env: AnyEnv, tasks: Sequence[str]) -> None:
    """Refuse to score the policy in the folder `name` on its training tasks, unless the split is called `train`."""
    folder, split = Path(name).expanduser(), canonical_split(env.options.split or "")
    if split.endswith("train") or not (folder / POLICY_FILE).is_file():
        return
    trained, count = TrainedTasks.for_env(folder, env), 0
    if trained.keys:
        played = task_keys(env, tasks)
        count, total = sum(map(set(trained.keys).__contains__, played)), len(played)
    elif isinstance(env, MetaWorld) and split in ("dev", "test"):
        scenes = _trained_scenes(folder)
        seen = {family for family, _ in scenes} & {env.scene(task)[0] for task in tasks}
        if seen and split == "test" and not env.benchmark.holds_out_goals:
            raise UsageError(
                f"{name} was trained on {', '.join(sorted(seen))}, which {env.id} holds out, so it cannot be tested "
                "there; metaworldml1 tests new goals of a trained family"
            )
        count, total = sum(env.scene(task) in scenes for task in tasks), len(tasks)
    elif _trained_under_another_name(folder, env, split):
        count = total = len(tasks)
    if not count:
        return
    cause = f"{name} was trained on {count:,} of these {total:,} tasks"
    if count <= _TOLERATED_SHARE * total:
        warnings.warn(cause, stacklevel=2)
        return
    has_another = trained.test_split not in (None, split if split in AGENTGYM_SPLITS else "test")
    other_data = "set another world_seed" if isinstance(env, MetaWorld) else "give other data"
    other = f"set split={trained.test_split}" if has_another and not isinstance(env, MetaWorld) else other_data
    raise UsageError(f"{cause}, so they cannot test it; {other}, or set split=train for a score on training tasks")


def _trained_scenes(folder: Path) -> set[tuple[str, bytes]]:
    """Meta-World's seeds and benchmarks share goals: ML1's test goals are the train goals of the next seed."""
    file = _training_of(folder)
    if file is None or not (entry := registry.lookup(file.env)) or entry.extra != "metaworld":
        return set()
    train = registry.make(file.env, {**file.env_options, "split": "train"})
    assert isinstance(train, MetaWorld)
    return set(map(train.scene, train.task_ids))


def _trained_under_another_name(folder: Path, env: AnyEnv, split: str) -> bool:
    """For a policy without a list of tasks: whether its training had this very environment as another split."""
    if (file := _training_of(folder)) is None:
        return False
    trained_split = canonical_split(str(file.env_options.get("split") or "train"))
    return file.fingerprints.get("train") == env.fingerprint and split not in ("", trained_split)


def _training_of(folder: Path) -> TrainFile | None:
    """The record of a policy's training. A bundled or copied policy has none."""
    root = folder.parent if folder.name in ("start", "last") and not (folder / TRAIN_FILE).exists() else folder
    return Training.open(root).summary if (root / TRAIN_FILE).exists() else None
