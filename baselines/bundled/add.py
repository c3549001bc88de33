"""Put a trained policy into the bundle: `python -m agentbench.baselines.bundled.add NAME DIR --command "..."`."""

import argparse
import math
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from agentbench.baselines import policies
from agentbench.baselines.bundled import index
from agentbench.baselines.bundled.index import Entry
from agentbench.baselines.training import trained_tasks
from agentbench.baselines.training.schema import Training
from agentbench.core import registry
from agentbench.core.errors import AgentBenchError, UsageError, brief
from agentbench.core.options import parse_pairs
from agentbench.core.splits import canonical_split
from agentbench.envs.meta.trials import TASK_ARGUMENTS


def add(
    name: str,
    source: Path,
    *,
    command: str,
    sizes: tuple[int, int | None] | None = None,
    arguments: Mapping[str, object] | None = None,
    also: Sequence[str] = (),
    method: str | None = None,
) -> Path:
    """Copy the policy of a training folder, or of its `start` or `last`, and return its folder in the bundle.

    By default it serves the environment, size and maze that it was trained on. It replaces a policy of the same name
    that serves exactly the same. Nothing changes if it is refused.
    """
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        raise UsageError(f"a bundled agent's name has lower-case letters, digits and hyphens, unlike {brief(name)}")
    if "agentbench " not in command:
        raise UsageError(f"give the whole agentbench command that trained the policy, not {brief(command)}")
    kind = policies.read_policy(source)["kind"]
    is_best = (source / policies.TRAIN_FILE).exists()
    training = Training.open(source if is_best else source.parent).summary
    data, split = training.env_options.get("data", "builtin"), training.env_options.get("split") or "train"
    if kind == "language":
        raise UsageError(f"{source}: holds a language model, and those are not bundled")
    if training.status != "complete":
        raise UsageError(f"{source}: its training has not ended, so no command gives these weights; finish it first")
    if data != "builtin" or canonical_split(split) != "train":
        raise UsageError(f"{source}: only a policy that was trained on the train split of built-in data is bundled")

    env = registry.make(training.env, training.env_options)
    own = {key: value for key, value in vars(env.options).items() if key in TASK_ARGUMENTS and value is not None}
    given = env.Options.parse(env.id, arguments or {})
    size = index.size_of(env)
    if sizes and (size is None or not 1 <= sizes[0] <= (sizes[1] or math.inf)):
        raise UsageError("sizes are for the combinatorial environments, and run from a smallest to a largest")
    entry = Entry(
        name=name,
        envs=tuple(dict.fromkeys([env.id, *(registry.resolve(other).id for other in also)])),
        sizes=sizes or (None if size is None else (size, size)),
        arguments=own | {key: getattr(given, key) for key in arguments or ()},
        command=command,
        method=method or training.method,
        checkpoint="best" if is_best else "start" if source.name == "start" else "last",
        seconds=training.seconds,
        device=training.hardware.device,
        fingerprint=policies.fingerprint(source),
    )
    target = index.FOLDER / re.sub(r"[^a-z0-9]+", "-", f"{name} {entry.scope}".lower()).strip("-")
    others = {folder: other for folder, other in index.read_index().items() if folder != target}
    if rival := next((folder for folder, other in others.items() if are_rivals(entry, other)), None):
        raise UsageError(f"{rival} already serves {others[rival].scope} as bundled:{name}; delete it, or serve others")

    with tempfile.TemporaryDirectory() as temporary:
        (draft := Path(temporary, target.name)).mkdir()
        for path in (source / policies.POLICY_FILE, source / trained_tasks.FILE, *source.glob("*.safetensors")):
            if path.is_file() and path.name != policies.RESUME_FILE:
                shutil.copyfile(path, draft / path.name)
        (draft / index.ENTRY_FILE).write_text(entry.model_dump_json(indent=2) + "\n", encoding="utf-8")
        require_within_limits([draft, *others])
        for served in entry.envs:
            policies.build(registry.make(served, training.env_options), draft, {})
        if target.exists():
            shutil.rmtree(target)
        shutil.copytree(draft, target)
    return target


def are_rivals(first: Entry, second: Entry) -> bool:
    """Whether `index.find` could not choose between two policies for some environment."""
    (low, high), (other_low, other_high) = first.sizes or (0, None), second.sizes or (0, None)
    return (
        first.name == second.name
        and not set(first.envs).isdisjoint(second.envs)
        and max(low, other_low) <= min(high or math.inf, other_high or math.inf)
        and len(first.arguments) == len(second.arguments)
        and all(second.arguments.get(key, value) == value for key, value in first.arguments.items())
    )


def require_within_limits(folders: Iterable[Path]) -> None:
    """Refuse policies of which one, or all together, would make the wheel too large."""
    sizes = {folder: sum(path.stat().st_size for path in folder.rglob("*")) for folder in folders}
    for folder, size in sizes.items():
        if size >= index.MAX_POLICY_BYTES:
            raise UsageError(f"{folder.name} has {size:,} bytes, and a policy must be under {index.MAX_POLICY_BYTES:,}")
    if (total := sum(sizes.values())) >= index.MAX_TOTAL_BYTES:
        raise UsageError(f"the bundle would have {total:,} bytes, and must be under {index.MAX_TOTAL_BYTES:,}")


def _size_range(text: str) -> tuple[int, int | None]:
    if not (match := re.fullmatch(r"([0-9]+)(-?)([1-9][0-9]*)?", text)):
        raise argparse.ArgumentTypeError("write 20, 1-35, or 76- for no upper limit")
    low, dash, high = match.groups()
    return int(low), int(high) if high else None if dash else int(low)


def main(words: Sequence[str] | None = None) -> None:
    """Read the command line, and add the policy."""
    parser = argparse.ArgumentParser(description="Put a trained policy into the bundle of this checkout.")
    parser.add_argument("name", help="what follows bundled:")
    parser.add_argument("source", type=Path, help="a training folder, or its start or last")
    parser.add_argument("--command", required=True, help="the command that trained it")
    parser.add_argument("--sizes", type=_size_range, help="the instance sizes that it serves: 20, 1-35 or 76-")
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="an argument that the environment needs")
    parser.add_argument("--also", action="append", default=[], metavar="ENV", help="a further environment to serve")
    parser.add_argument("--method", help="how it was trained, for a leaderboard entry; by default the method's name")
    given = vars(parser.parse_args(words))
    try:
        arguments = parse_pairs("--set", given.pop("set"))
        sys.stdout.write(f"{add(**given, arguments=arguments)}\n")
    except AgentBenchError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
