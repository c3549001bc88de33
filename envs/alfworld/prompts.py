"""How a language model sees ALFWorld: the instruction, and advice for each task type."""

from collections.abc import Sequence

from agentbench.core.chat import Chat
from agentbench.envs.alfworld.dialects import PLACING, Dialect
from agentbench.envs.alfworld.problem import CLEAN, COOL, HEAT, LIGHT, SIMPLE, TWO

_INSTRUCTION = """\
You are doing a chore in a house, one text command at a time. Write every name with its number, as in "drawer 2".

Commands:
go to RECEPTACLE
open RECEPTACLE, close RECEPTACLE
take OBJECT from RECEPTACLE
{placing}
clean OBJECT with RECEPTACLE, heat OBJECT with RECEPTACLE, cool OBJECT with RECEPTACLE
slice OBJECT with KNIFE
use OBJECT
examine THING, inventory, look

Each turn lists the commands that work at that moment. Think briefly inside <think></think>, then give exactly one of \
them inside <action></action>."""

SKILLS = {
    "": (
        "You can carry one object, and act only on receptacles where you stand. Search the likeliest places first, "
        "open those that are closed, and do not return to one that you have searched. Take only the exact kind that "
        "the task names: a mug is not a cup. If nothing happens, choose another command from the list."
    ),
    SIMPLE: "Find the object and take it. Go to a receptacle of the named kind, open it if needed, and put it there.",
    LIGHT: (
        "Find the object and take it. Go to where the lamp stands and use the lamp while you still hold the object. "
        "If you pass the lamp first, remember its place."
    ),
    CLEAN: (
        "Find the object and take it. Carry it to a sinkbasin and clean it with that, without putting it down. "
        "Then bring it to the named receptacle."
    ),
    HEAT: (
        "Find the object and take it. Carry it to the microwave and heat it with that; the door can stay shut, and "
        "the stove will not do. Then bring it to the named receptacle."
    ),
    COOL: (
        "Find the object and take it. Carry it to the fridge and cool it with that; the door can stay shut, and "
        "leaving it inside does not cool it. Then bring it to the named receptacle."
    ),
    TWO: (
        "Deliver the two objects one at a time, both to the very same receptacle. Note where you see a second one "
        "while you look for the first, and leave alone the one that you have delivered."
    ),
}


def make_chat(dialects: Sequence[Dialect]) -> Chat:
    """The chat for games in these dialects."""
    placing = " or ".join("{} OBJECT {} RECEPTACLE".format(*PLACING[dialect]) for dialect in dialects)
    return Chat(
        layout="turns",
        instruction=_INSTRUCTION.format(placing=placing),
        template="{observation}\n\nAdmissible commands:\n{actions}",
        stop=("</action>",),
        tag="action",
        skills=dict(SKILLS),
    )
