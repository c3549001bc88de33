"""`agentbench train`."""

import json
import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agentbench.cli.arguments import AsJson, Settings
from agentbench.cli.output import print_json, print_table, printable
from agentbench.core.errors import UsageError
from agentbench.core.options import parse_pairs

if TYPE_CHECKING:
    from agentbench.baselines.training.schema import Training

_METHODS = (
    "sft, hpo, agentopsd, twice, grpo, ppo, gigpo, vineppo, rloo, drgrpo, hgpo, graphgpo, salt, trim, shuffled, "
    "ceiling or package.module:object (text); "
    "rwpo, po, pomo (combinatorial); metta, rl2, transformer, memoryless (meta-RL)."
)
_OUT = "The training folder, which the same command resumes and a larger budget extends. By default one under runs/."
_CONFIG = "A TOML or JSON file with any of these arguments, which the command line overrides."
_SEED = "Seeds the training, never the tasks. By default 0."
_DEVICE = "cpu or cuda. By default auto, which takes CUDA if there is one."
_WORKERS = "Processes that step the simulators of a meta-RL method. Results do not depend on it. By default 1."
_WANDB = "Also log to this project of Weights & Biases."


def command(
    method: Annotated[str | None, typer.Argument(metavar="METHOD", help=_METHODS)] = None,
    env: Annotated[str | None, typer.Argument(metavar="ENV", help="An id, or a short name such as searchqa.")] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help=_CONFIG)] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model to start from: an id, a folder or bundled:NAME.")
    ] = None,
    preset: Annotated[str | None, typer.Option(metavar="NAME", help="A named set of options.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="M", help="The wall clock of the whole training.")] = None,
    tokens: Annotated[int | None, typer.Option(metavar="N", help="Stop once N tokens are generated.")] = None,
    steps: Annotated[int | None, typer.Option(metavar="N", help="The environment steps that it may take.")] = None,
    instances: Annotated[int | None, typer.Option(metavar="N", help="The instances that it may solve.")] = None,
    settings: Settings = None,
    options: Annotated[
        list[str] | None, typer.Option("--opt", metavar="KEY=VALUE", help="An option of the method or its trainer.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help=_SEED)] = None,
    device: Annotated[str | None, typer.Option(metavar="NAME", help=_DEVICE)] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help=_WORKERS)] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help=_OUT)] = None,
    wandb: Annotated[str | None, typer.Option(metavar="PROJECT", help=_WANDB)] = None,
    as_json: AsJson = False,
) -> None:
    """Train a policy, and keep the one that is best on the dev split."""
    from agentbench.baselines.training.train import train

    typed = {
        "method": method,
        "env": env,
        "env_options": parse_pairs("--set", settings),
        "options": parse_pairs("--opt", options),
        "model": model,
        "preset": preset,
        "minutes": minutes,
        "tokens": tokens,
        "steps": steps,
        "instances": instances,
        "seed": seed,
        "device": device,
        "workers": workers,
        "out": out,
        "wandb": wandb,
    }
    arguments: dict[str, Any] = {name: value for name, value in typed.items() if value is not None}
    if config is not None:
        from agentbench.baselines.training.config_file import with_config_file

        arguments = with_config_file(config, arguments)
    if missing := [name for name in ("method", "env") if name not in arguments]:
        raise UsageError(
            f"train needs {missing[0].upper()}; write `agentbench train METHOD ENV`, or name it in --config"
        )
    training = train(**arguments)
    if training.summary.hardware.processes > 1 and os.environ.get("RANK", "0") != "0":
        return
    if as_json:
        print_json({"path": str(training.path), **training.to_dict()})
    else:
        _print_training(training)
        print(printable(f"next: {_eval_command(training, arguments['env'], arguments['env_options'])}"))


def _print_training(training: "Training") -> None:
    file = training.summary
    print(printable(f"{file.method} on {file.env}") + ("" if file.higher_is_better else " (lower is better)") + "\n")
    policies = {name: dev for name, dev in (("start", file.start), ("best", file.best), ("last", file.last)) if dev}
    shown = [name for name in ("score", "success") if any(name in dev.metrics for dev in policies.values())]
    rows = [
        (name, dev.update, round(dev.spent), *(_figure(dev.metrics.get(metric)) for metric in shown))
        for name, dev in policies.items()
    ]
    print_table(("policy", "update", file.unit, *(f"dev {name}" for name in shown)), rows)
    machine = (
        file.hardware.name if file.hardware.processes == 1 else f"{file.hardware.processes} x {file.hardware.name}"
    )
    print(
        f"\nspent: {file.spent:,.0f} {file.unit}, {file.update:,} updates, {file.seconds / 60:.1f} minutes on {machine}"
    )
    print(printable(f"training: {training.path}"))


def _eval_command(training: "Training", env: str, given: Mapping[str, object]) -> str:
    """The command that scores a training's policy under the same arguments, on tasks that it has not seen."""
    from agentbench.baselines.training.trained_tasks import TrainedTasks

    file, split = training.summary, TrainedTasks.read(training.path).test_split
    of_preset = {name.removeprefix("env."): value for name, value in file.settings.items() if name.startswith("env.")}
    # The stored arguments hide secrets, so the given ones replace them.
    arguments = {name: value for name, value in {**of_preset, **file.env_options, **given}.items() if name != "split"}
    if split != "test":
        arguments |= {"split": split} if split else {"data": "YOUR_TEST_DATA"}
    # A bare name such as `random` would be read as a built-in agent's.
    agent = str(training.path) if len(training.path.parts) > 1 else f"./{training.path}"
    pairs = [word for name, value in arguments.items() for word in ("--set", _pair(name, value))]
    return shlex.join(["agentbench", "eval", env, "--agent", agent, *pairs])


def _pair(name: str, value: object) -> str:
    """An argument in the form from which `--set` reads the same value."""
    is_plain = parse_pairs("--set", [plain := f"{name}={value}"]) == {name: value}
    return plain if is_plain else f"{name}={json.dumps(value, default=str)}"


def _figure(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"
