"""The golden digests of every id. `python -m tests.golden` adds those of new ids, and changes no other."""

import json
import sys
from pathlib import Path

import gymnasium

import agentbench
from agentbench.core.digest import digest
from agentbench.core.registry import lookup

GOLDEN = Path(__file__).with_name("golden.json")


def golden_digests(env_id):
    digests = {split: gymnasium.make(env_id, split=split).fingerprint for split in ("train", "dev", "test")}
    if not gymnasium.make(env_id).verifiable:  # MuJoCo's numbers differ between machines.
        return digests
    for rules in ("upstream", "strict"):
        for agent in ("oracle", "random"):
            family = lookup(env_id).family
            limit = 4 if family == "meta" or (agent, family) == ("oracle", "combinatorial") else 24
            run = agentbench.evaluate(env_id, agent, env_options={"rules": rules}, limit=limit)
            digests[f"{agent}, {rules}"] = digest([record.digest for record in run.episodes()])
    return digests


if __name__ == "__main__":
    if sys.argv[1:2] == ["--print"]:
        print(json.dumps(golden_digests(sys.argv[2])))
    else:
        known = json.loads(GOLDEN.read_text()) if GOLDEN.exists() else {}
        ids = [entry.id for entry in agentbench.list_envs() if entry.installed and entry.id not in known]
        new = {env_id: golden_digests(env_id) for env_id in ids}
        GOLDEN.write_text(json.dumps(known | new, indent=2) + "\n")
