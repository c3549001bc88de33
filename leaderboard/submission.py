"""The submission format. The published JSON schema is generated from these models."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, WithJsonSchema

from agentbench.core.errors import brief
from agentbench.leaderboard import limits

FORMAT = 1
SUFFIX = ".json.gz"

# No control characters, line separators or marks that turn the direction of writing.
_HIDDEN = r"\u0000-\u001f\u007f-\u009f\u2028-\u202e\u2066-\u2069"
LINE = rf"^[^{_HIDDEN}]*$"
TRIMMED = rf"^[^{_HIDDEN}\s]([^{_HIDDEN}]*[^{_HIDDEN}\s])?$"
LINK = r"^https://[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)+(:[0-9]+)?([/?#][!#-&(-;=?-Z_a-z~]*)?$"

Name = Annotated[str, Field(max_length=limits.MAX_NAME_CHARACTERS, pattern=TRIMMED)]
Line = Annotated[str, Field(max_length=limits.MAX_TEXT_CHARACTERS, pattern=LINE)]
Link = Annotated[str, Field(max_length=limits.MAX_TEXT_CHARACTERS, pattern=LINK)]
Label = Annotated[str, Field(max_length=limits.MAX_TEXT_CHARACTERS)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Count = Annotated[int, Field(ge=0, le=limits.MAX_INTEGER)]
Score = Annotated[float, Field(ge=-limits.MAX_INTEGER, le=limits.MAX_INTEGER, allow_inf_nan=False)]


def _check_actions(actions: object) -> object:
    """By hand, since pydantic refuses the lone surrogates that a model may write."""
    if type(actions) is str:
        return actions
    if type(actions) is not list:
        raise ValueError("must be a list, or a string of packed vectors")
    for turn, action in enumerate(actions, 1):
        if type(action) is str:
            if len(action) > limits.MAX_ACTION_CHARACTERS:
                raise ValueError(f"turn {turn} is over the limit of {limits.MAX_ACTION_CHARACTERS:,} characters")
        elif action is not None and (type(action) is not int or abs(action) > limits.MAX_INTEGER):
            raise ValueError(f"turn {turn} is {brief(action)}, not a text, an integer below 2**53 or null")
    return actions


_ACTION = {
    "type": ["string", "integer", "null"],
    "maxLength": limits.MAX_ACTION_CHARACTERS,
    "minimum": -limits.MAX_INTEGER,
    "maximum": limits.MAX_INTEGER,
}
Actions = Annotated[
    Any,
    PlainValidator(_check_actions),
    WithJsonSchema({"anyOf": [{"type": "array", "items": _ACTION}, {"type": "string", "contentEncoding": "base64"}]}),
]


class Strict(BaseModel):
    """Frozen, with no unknown field and no conversion between types."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", defer_build=True, use_attribute_docstrings=True)


class Facts(Strict):
    """What the authors say about an entry. No replay can check any of it."""

    name: Name
    """What the leaderboard calls the entry."""
    method: Line = ""
    """How the agent works or was trained."""
    model: Line = ""
    """The model that it is built on."""
    training_data: Line = ""
    """All that it was trained or tuned on."""
    attempts_per_task: Annotated[int, Field(ge=1, le=limits.MAX_INTEGER)] | None = None
    """How many tries each submitted episode was chosen from; null if not stated."""
    checkpoint_choice: Line = ""
    """How the checkpoint was chosen, and on which split."""
    compute: Line = ""
    """The hardware and time of training and evaluation."""
    links: Annotated[list[Link], Field(max_length=limits.MAX_LINKS, fail_fast=True)] = []
    """Addresses of the paper, code or weights. They are shown, and never fetched."""
    privileged: bool = False
    """Whether the agent could read hidden state or branch the environment."""


class PackedEpisode(Strict):
    """One episode. Replay gives its rewards and observations back."""

    task: Label
    task_type: Label
    repeat: Count
    actions: Actions
    """A text or an index for each turn (null: not a finite number), or base64 of little-endian float32 vectors."""
    valid: Annotated[str, Field(pattern="^[01]*$")]
    """A character for each turn: 1 if its action was valid, and 0 if not."""
    marks: str
    """Base64 of two bytes for each turn, which locate the first action that was changed."""
    digest: Digest
    """The episode's digest, as in the run."""
    score: Score
    success: bool
    successes: Annotated[str, Field(max_length=limits.MAX_ATTEMPTS, pattern="^[01]*$")] = ""
    """In a meta-RL trial, a character for each attempt: 1 if it succeeded, and 0 if not."""
    prompt_tokens: Count = 0
    """Self-reported."""
    completion_tokens: Count = 0
    """Self-reported."""


class PackedRun(Strict):
    """One seed of the method on one panel: every task, as often as the suite says."""

    episodes: Annotated[list[PackedEpisode], Field(max_length=limits.MAX_EPISODES, fail_fast=True)]


class PackedPanel(Strict):
    """The results on one panel of the suite."""

    name: Label
    """The panel's name in the suite."""
    fingerprint: Digest
    score: Score
    """The correctly rounded sum of its episodes' scores in all runs, divided by their number."""
    runs: Annotated[list[PackedRun], Field(min_length=1, max_length=limits.MAX_SEEDS, fail_fast=True)]
    """Its seeds. Runs in the same place of two panels may come from one training."""


class Submission(Strict):
    """An entry for the agentbench leaderboard, stored as gzip-compressed JSON."""

    format: Literal[1]
    agentbench: Name
    """The version that wrote the file."""
    suite: Name
    """The suite's name and version. It is only ever looked up among the suites that the verifier has."""
    suite_digest: Digest
    """Tells two suites of one name apart."""
    facts: Facts
    panels: Annotated[list[PackedPanel], Field(min_length=1, max_length=limits.MAX_PANELS, fail_fast=True)]
