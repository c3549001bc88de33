"""The published JSON schema. `python -m agentbench.leaderboard.schema > docs/submission.schema.json` renews it."""

import json

from agentbench.leaderboard.submission import Submission


def schema_text() -> str:
    """The schema of a submission's JSON, once it is decompressed."""
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Submission.model_json_schema()}
    return json.dumps(schema, indent=2) + "\n"


if __name__ == "__main__":
    print(schema_text(), end="")
