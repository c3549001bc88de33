"""Writes a small example of every stored format: `python -m tests.stored.write /data/formatN`.

Run it once, at the release that introduces a format. Copy the folder to `tests/stored`, and never write it
again. Runs and adapters store absolute paths, hence the neutral place.
"""

import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np

import agentbench

SUITE = """name = "two-panels"
version = 1

[[panels]]
env = "textcraft"
tasks = 2

[[panels]]
name = "tours"
env = "orienteering"
tasks = 2
repeats = 2
arguments = { size = 20 }
"""

LANGUAGE = {
    "env": "textcraft",
    "model": "model",
    "env_options": {"max_turns": 2},
    "options": {"tasks": 2, "group_size": 2, "max_tokens": 4, "dev_tasks": 2, "instruction": "", "learning_rate": 0.01},
}
TRAININGS = {
    "hpo": LANGUAGE,
    "estimator": {**LANGUAGE, "method": "tests.stored.write:by_position"},
    "ppo": {**LANGUAGE, "options": {**LANGUAGE["options"], "lora_rank": 2}},
    "rwpo": {
        "env": "orienteering",
        "env_options": {"size": 8, "scale": 2},
        "options": {"layers": 1, "width": 8, "heads": 2, "feed_forward": 8, "batch": 4, "starts": 4, "dev_tasks": 4},
    },
    "metta": {
        "env": "metapointmaze",
        "env_options": {"episodes": 2, "horizon": 8},
        "options": {"layers": 1, "width": 8, "heads": 2, "trials": 4, "minibatch": 2, "dev_tasks": 4},
    },
}


def by_position(group, context):
    """A credit estimator that gives a gradient, and so an optimiser's state, to a model that never wins."""
    return [np.full(len(episode.steps), number - 0.5) for number, episode in enumerate(group.episodes)]


def train(name, updates):
    """Train into the folder `name`, or go on there."""
    arguments = {"method": name, **TRAININGS[name], "options": {**TRAININGS[name]["options"], "updates": updates}}
    return agentbench.train(**arguments, device="cpu", out=name)


def play(name, out=None):
    """Score the policy in the folder `name`."""
    arguments = TRAININGS[name]
    return agentbench.evaluate(arguments["env"], f"./{name}", env_options=arguments["env_options"], limit=2, out=out)


def last_weights(name):
    (file,) = Path(name, "last").glob("*.safetensors")
    return file


def write_runs():
    agentbench.evaluate("textcraft", "heuristic", limit=3, out="run")
    agentbench.export("run", "export.jsonl")
    Path("suite.toml").write_text(SUITE)
    agentbench.evaluate("suite.toml", "heuristic", out="suite-run")
    agentbench.submit("suite-run", name="Heuristic", out="entry.json.gz", suite="suite.toml")
    agentbench.measure_credit("textcraft", ["grpo", "twice"], limit=2, group_size=3, warmup=0, redraws=1, out="credit")
    Path("credit/credit.png").unlink()

    # What a kill leaves: the opening run.json, one whole line and a torn one.
    with mock.patch("agentbench.evaluation.runs.writer.RunWriter.finish", side_effect=KeyboardInterrupt):
        try:
            agentbench.evaluate("textcraft", "heuristic", limit=3, out="killed-run")
        except KeyboardInterrupt:
            first, second, _ = Path("run/episodes.jsonl").read_bytes().splitlines(keepends=True)
            Path("killed-run/episodes.jsonl").write_bytes(first + second[:40])


def write_question_runs():
    """Format 1's release read the gold 1911.0 as that text."""
    Path("passages.jsonl").write_text('{"title": "Velmar", "text": "Its bridge over the Osk opened in 1911."}\n')
    for name, year in (("questions", "1911"), ("misread", "1911.0")):
        Path(f"{name}.csv").write_text(f"question,answer\nWhen did the Velmar bridge open?,{year}\n")
        options = {"data": f"{name}.csv", "corpus": "passages.jsonl"}
        agentbench.evaluate("searchqa", "oracle", env_options=options, out=f"{name}-run")


def write_trainings():
    import transformers

    from agentbench.baselines.language.toy.model import make_tokenizer

    tokenizer = make_tokenizer(["<action>get craft inventory</action>"])
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    special = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None, "tie_word_embeddings": True}
    transformers.set_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.5, **sizes, **special)
    transformers.LlamaForCausalLM(config).save_pretrained("model")
    tokenizer.save_pretrained("model")
    for name in TRAININGS:
        train(name, updates=2)
        play(name, out=f"{name}-run")
        # TensorBoard's files are named after the host.
        shutil.copytree(name, "kept", ignore=shutil.ignore_patterns("tensorboard", "*.png"))
        train(name, updates=3)
        last_weights(name).rename(f"{name}-resumed.safetensors")
        shutil.rmtree(name)
        Path("kept").rename(name)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    write_runs()
    write_question_runs()
    write_trainings()
    for lock in Path().rglob(".lock"):
        lock.unlink()
