"""SearchQA's instruction, its reminder after an invalid reply, and the advice for each type of question."""

from agentbench.core.chat import Chat, Tool
from agentbench.graders.qa import STOP

PROMPT = (
    "Answer the question below with the help of a search engine. Start each reply by reasoning between <think> and "
    "</think>. Then do one of two things. To look something up, write <search> your query </search>, and the best "
    "passages will come back between <information> and </information>. To finish, write <answer> your answer "
    "</answer>, with just the name, number or phrase that was asked for. Searches allowed: {searches}.\n"
    "Question: {question}\n"
)

REMINDER = (
    "\nThat reply did nothing. I have to end it with <search> a query </search> to look something up, or with "
    "<answer> my answer </answer> to finish.\n"
)

_GENERAL = (
    "Search for one fact at a time, with a name and a word or two for what you want to know about it. Check that a "
    "passage is about that very name and not a similar one. If the fact is missing, reword the query instead of "
    "repeating it. Keep the last turn for the answer, and copy it from the passage, with no sentence around it."
)
_DIRECT = "One passage holds the answer. Search for the name in the question together with the fact that is asked for."
_CHAIN = (
    "The question describes its subject through other things. Start from the one name that it gives, find what that "
    "leads to, and search for each new name in turn. Answer with the end of the chain, not a link on the way."
)
_COMPARE = (
    "Look up the same fact for each of the two names, with a search for each. Write both values down before you "
    "compare them; the earlier year is the smaller number. Answer with a name from the question, not with the value."
)
_CHAIN_THEN_COMPARE = (
    "Each of the two names leads to someone or something else, and those are what is compared. Spend two searches "
    "on each side: the link, then its value. Answer with a name from the question, not with the link."
)
_VERDICT = (
    "Find the fact for each side separately, following a link first where the question describes one. Similar "
    "names are different things. Answer with the single word yes or the single word no."
)

# The types of the built-in data and MuSiQue, then those of HotpotQA and 2Wiki.
SKILLS = {
    "": _GENERAL,
    "1hop": _DIRECT,
    **dict.fromkeys(("2hop", "3hop", "4hop", "bridge", "compositional", "inference"), _CHAIN),
    "comparison": _COMPARE,
    "bridge_comparison": _CHAIN_THEN_COMPARE,
    "yes_no": _VERDICT,
}

_TOOLS = (
    Tool(
        "search",
        "Look something up, and get the best passages.",
        {"query": "What to look for."},
        "<search>{query}</search>",
    ),
    Tool(
        "answer",
        "Finish, with just the name, number or phrase that was asked for.",
        {"answer": "The answer."},
        "<answer>{answer}</answer>",
    ),
)

CHAT = Chat(
    layout="continue",
    stop=STOP,
    skills=SKILLS,
    tools=_TOOLS,
    keep_reasoning=True,
    bare_task=(
        "Answer this question with the help of a search engine. Searches allowed: {searches}.\nQuestion: {question}"
    ),
)
