"""The English of the generated encyclopedia and its questions. Alternatives are separated by `|`.

In sentences, `{S}` is the subject (its name or a pronoun), `{P}` its possessive and `{v}` the fact's value. In
questions and descriptions, `{x}` is a name or another description.
"""

from typing import NamedTuple


class Relation(NamedTuple):
    """The templates for stating, describing and asking about one kind of fact."""

    keywords: str
    """The words that a search for this fact adds to the subject's name."""
    sentences: tuple[str, ...]
    descriptions: tuple[str, ...]
    questions: tuple[str, ...]


def _each(text: str) -> tuple[str, ...]:
    return tuple(" ".join(part.split()) for part in text.split("|"))


def _relation(keywords: str, sentences: str, descriptions: str, questions: str) -> Relation:
    return Relation(keywords, _each(sentences), _each(descriptions), _each(questions))


RELATIONS = {
    "born": _relation(
        "born year",
        "{S} was born in {v}. | {P} birth was registered in the spring of {v}. | {S} came into the world in {v}.",
        "the year in which {x} was born",
        "In what year was {x} born? | What is the year of birth of {x}? | Which year saw the birth of {x}?",
    ),
    "died": _relation(
        "died year",
        "{S} died in {v} after a short illness. | {P} death came in the autumn of {v}. | {S} lived until {v}.",
        "the year in which {x} died",
        "In what year did {x} die? | What is the year of death of {x}?",
    ),
    "birthplace": _relation(
        "born birthplace",
        "{S} was born in the city of {v}. | {P} birthplace was {v}. | {S} was a native of {v}, and grew up there.",
        "the birthplace of {x} | the city where {x} was born",
        "Where was {x} born? | In which city was {x} born? | What is the birthplace of {x}?",
    ),
    "deathplace": _relation(
        "died place",
        "{S} died at home in {v}. | {P} place of death was {v}. | {S} retired to {v} and died there.",
        "the city where {x} died | the place of death of {x}",
        "Where did {x} die? | In which city did {x} die? | What is the place of death of {x}?",
    ),
    "school": _relation(
        "studied educated",
        "{S} studied at {v}. | {S} was educated at {v}, with the help of a scholarship. | {S} graduated from {v}.",
        "the school where {x} studied | the alma mater of {x}",
        "Where did {x} study? | From which institution did {x} graduate? | Where was {x} educated?",
    ),
    "spouse": _relation(
        "married spouse",
        "{S} married {v}. | {P} spouse was {v}, a friend since youth. | {P} marriage to {v} lasted for decades.",
        "the spouse of {x} | the person who married {x}",
        "Who was the spouse of {x}? | Whom did {x} marry? | To whom was {x} married?",
    ),
    "father": _relation(
        "father",
        "{P} father was {v}. | {S} took after {p} father, {v}. | {v}, {p} father, was often away from home.",
        "the father of {x}",
        "Who was the father of {x}? | What was the name of the father of {x}?",
    ),
    "mother": _relation(
        "mother",
        "{P} mother was {v}. | {S} learned to read from {p} mother, {v}. | {v}, {p} mother, kept a diary.",
        "the mother of {x}",
        "Who was the mother of {x}? | What was the name of the mother of {x}?",
    ),
    "employer": _relation(
        "worked employer",
        "{S} worked for {v}. | {P} only employer was {v}. | {S} was employed for some years by {v}.",
        "the employer of {x} | the company that employed {x}",
        "Which company did {x} work for? | Which firm employed {x}?",
    ),
    "director": _relation(
        "directed director",
        "{S} was directed by {v}. | {P} director was {v}. | {v} directed it on a small budget.",
        "the director of {x} | the person who directed {x}",
        "Who directed {x}? | Who was the director of {x}? | By whom was {x} directed?",
    ),
    "composer": _relation(
        "music composer",
        "{P} music was composed by {v}. | The composer of the score was {v}. | {S} has a score by {v}.",
        "the composer of {x} | the person who scored {x}",
        "Who composed the music for {x}? | Who was the composer of {x}?",
    ),
    "studio": _relation(
        "produced studio",
        "{S} was produced by {v}. | The studio behind it was {v}. | {v} financed and produced it.",
        "the studio that produced {x} | the studio behind {x}",
        "Which studio produced {x}? | Which company was the producer of {x}?",
    ),
    "released": _relation(
        "released year",
        "{S} was released in {v}. | {P} premiere took place in {v}. | {S} reached cinemas in {v}.",
        "the year in which {x} was released",
        "In what year was {x} released? | What is the year of release of {x}?",
    ),
    "book": _relation(
        "based on novel",
        "{S} is based on the novel {v}. | {S} was adapted from the book {v}. | The screenplay follows the novel {v}.",
        "the novel on which {x} is based | the book that was adapted into {x}",
        "On which novel is {x} based? | Which book was adapted into {x}?",
    ),
    "author": _relation(
        "written author",
        "{S} was written by {v}. | {P} author is {v}. | {v} wrote it over three winters.",
        "the author of {x} | the writer of {x}",
        "Who wrote {x}? | Who is the author of {x}?",
    ),
    "publisher": _relation(
        "published publisher",
        "{S} was published by {v}. | {P} publisher was {v}. | {v} issued it in two volumes.",
        "the publisher of {x} | the company that published {x}",
        "Which company published {x}? | Which house was the publisher of {x}?",
    ),
    "published": _relation(
        "published year",
        "{S} was published in {v}. | {P} first edition appeared in {v}. | {S} came out in {v}.",
        "the year in which {x} was published",
        "In what year was {x} published? | What is the year of publication of {x}?",
    ),
    "setting": _relation(
        "set setting",
        "{S} is set in {v}. | {P} setting is the city of {v}. | The story takes place in {v}.",
        "the city in which {x} is set | the setting of {x}",
        "In which city is {x} set? | What is the setting of {x}?",
    ),
    "founder": _relation(
        "founded founder",
        "{S} was founded by {v}. | {P} founder was {v}. | {v} established it with borrowed money.",
        "the founder of {x} | the person who founded {x}",
        "Who founded {x}? | Who was the founder of {x}?",
    ),
    "founded": _relation(
        "founded year",
        "{S} was founded in {v}. | {S} was established in {v}. | {P} foundation dates from {v}.",
        "the year in which {x} was founded",
        "In what year was {x} founded? | What is the founding year of {x}? | In which year was {x} established?",
    ),
    "headquarters": _relation(
        "headquarters",
        "{S} is headquartered in {v}. | {P} headquarters are in {v}. | {P} head office stands in {v}.",
        "the city where {x} is headquartered | the headquarters city of {x}",
        "Where is {x} headquartered? | In which city are the headquarters of {x}?",
    ),
    "campus": _relation(
        "located campus",
        "{S} is located in {v}. | {P} campus lies in {v}. | {S} is situated on the edge of {v}.",
        "the city where {x} is located | the home city of {x}",
        "In which city is {x} located? | Where is the campus of {x}?",
    ),
    "country": _relation(
        "country",
        "{S} lies in the country of {v}. | {S} belongs to the nation of {v}. | {P} country is {v}.",
        "the country that contains {x} | the country of {x}",
        "In which country is {x}? | Which country contains {x}?",
    ),
    "river": _relation(
        "river",
        "{S} stands on the {v}. | The {v} flows through it. | {S} grew up around a ford of the {v}.",
        "the river that flows through {x} | the river of {x}",
        "Which river flows through {x}? | On which river is {x}?",
    ),
    "population": _relation(
        "population",
        "{S} has a population of {v}. | The last census counted {v} inhabitants. | {P} population is {v}.",
        "the population of {x}",
        "What is the population of {x}? | How many people live in {x}?",
    ),
    "capital": _relation(
        "capital",
        "{P} capital is {v}. | The seat of government is the capital, {v}. | {v} has long been {p} capital.",
        "the capital of {x}",
        "What is the capital of {x}? | Which city is the capital of {x}?",
    ),
    "currency": _relation(
        "currency",
        "{P} currency is the {v}. | Prices are given in the national currency, the {v}.",
        "the currency of {x}",
        "What is the currency of {x}? | Which currency is used in {x}?",
    ),
    "language": _relation(
        "language",
        "{P} official language is {v}. | Schools and courts use the official language, {v}.",
        "the official language of {x}",
        "What is the official language of {x}? | Which language is official in {x}?",
    ),
    "source": _relation(
        "source rises",
        "{S} rises on {v}. | {P} source is on the slopes of {v}.",
        "the source of {x}",
        "On which mountain does {x} rise? | Which mountain is the source of {x}?",
    ),
    "sea": _relation(
        "flows into sea",
        "{S} flows into the {v}. | {P} mouth opens on the {v}. | {S} empties into the {v}.",
        "the sea at the mouth of {x}",
        "Into which sea does {x} flow? | Which sea is at the mouth of {x}?",
    ),
    "length": _relation(
        "length kilometres",
        "{S} is {v} kilometres long. | {P} length is {v} kilometres.",
        "the length in kilometres of {x}",
        "How many kilometres long is {x}? | What is the length in kilometres of {x}?",
    ),
}

OPENINGS = {
    "person": _each("""{S} was a figure in the arts and commerce. | {S} was a well-known public figure.
        | {S} was a noted personality of {p} day. | {S} is the subject of several biographies."""),
    "film": _each("{S} is a drama film. | {S} is a comedy film. | {S} is an adventure film. | {S} is a crime film."),
    "novel": _each("{S} is a historical novel. | {S} is a satirical novel. | {S} is a mystery novel."),
    "studio": _each("{S} is a film studio. | {S} is a motion picture company."),
    "publisher": _each("{S} is a publishing house. | {S} is an independent publisher of fiction."),
    "company": _each("{S} is an industrial company. | {S} is a privately held firm."),
    "university": _each("{S} is a public university. | {S} is a private institution of higher learning."),
    "city": _each("{S} is a city. | {S} is a market city and municipality. | {S} is a historic city."),
    "country": _each("{S} is a sovereign state. | {S} is a federal republic. | {S} is a constitutional monarchy."),
    "river": _each("{S} is a navigable waterway. | {S} is a major watercourse."),
}

# Distractors name other people, places and years, which a careless reader takes for the answer.
# They contradict no fact.
_BUSINESS = _each("""
    {S} opened a branch in {city} in {year}. | {person} joined {p} board in {year}.
    | A fire destroyed one of {p} warehouses in {year}. | {S} was for a time the main rival of {company}.
    | A long dispute over wages was settled with the help of {person}. | {P} archives are kept at {university}.
    | {S} survived several recessions by cutting costs and selling land.
    | {P} emblem, redrawn in {year}, is familiar from posters and packaging.
    | A plan to move part of the business to {city} came to nothing. | {P} shares have never been traded in public.
""")
DISTRACTORS = {
    "person": _each("""
        {S} exchanged letters with {person} for many years. | In {year} {s} travelled to {city} to give lectures.
        | A street in {city} bears {p} name. | {P} papers are kept in the library of {university}.
        | {S} quarrelled in public with {person} in {year}. | {S} received a medal for public service in {year}.
        | Friends described a reserved character with a dry sense of humour. | {S} once held shares in {company}.
        | {S} collected maps and old coins, most of which were later sold at auction.
        | A portrait painted in {year} hangs in the gallery of {city}. | {S} was a keen walker and chess player.
    """),
    "film": _each("""
        Some scenes were shot near {city}. | {person} appears in a small part. | {S} was shown again in {year}.
        | Critics praised the photography but found the plot hard to follow. | {P} sets were designed by {person}.
        | {S} won a prize at the festival of {city} in {year}. | A restored print is kept at {university}.
        | Audiences were small at first, though {p} reputation has grown since.
        | Bad weather delayed the shooting by several weeks. | {person} turned down the leading role.
    """),
    "novel": _each("""
        {S} is dedicated to {person}. | An illustrated reprint followed in {year}. | {person} reviewed it harshly.
        | The manuscript is kept at {university}. | {S} was banned for a time in {city}.
        | The plot follows three generations of a family of merchants. | {S} was read on the radio in {year}.
        | Readers have long argued about the meaning of the final chapter.
        | {S} sold slowly at first and later became a school text. | A stage version ran in {city} in {year}.
    """),
    "studio": _BUSINESS,
    "publisher": _BUSINESS,
    "company": _BUSINESS,
    "university": _each("""
        {P} library was rebuilt in {year}. | {person} gave a series of lectures there in {year}.
        | {S} has an exchange programme with {university}. | {S} runs a field station near {city}.
        | {S} is known for law, medicine and astronomy. | {company} paid for a new laboratory in {year}.
        | Students hold a boat race and a torchlight procession every summer. | {P} great hall seats a thousand.
    """),
    "city": _each("""
        {S} is twinned with {city}. | A railway to {city} opened in {year}. | {person} visited it in {year}.
        | A flood damaged the old quarter in {year}. | {company} runs a depot on the outskirts.
        | The economy rests on weaving, brewing and the trade in timber. | A statue of {person} faces the market.
        | Summers are warm and dry, while winters bring fog and frequent rain. | {P} walls were pulled down in {year}.
    """),
    "country": _each("""
        {P} constitution was revised in {year}. | {S} keeps a trade mission in {city}.
        | {S} exports grain, wool and copper. | {person} toured it in {year} and wrote an account of the journey.
        | Forests cover about a third of the land. | {P} parliament has two chambers and is elected every five years.
        | {company} built much of {p} railway network. | A customs treaty was signed at {city} in {year}.
    """),
    "river": _each("""
        {S} froze over in {year}. | {person} surveyed {p} upper course in {year}. | {S} is rich in trout and eels.
        | Researchers from {university} monitor the water. | A dam was completed by {company} in {year}.
        | Barges once carried salt and timber along the lower reaches. | {P} valley is a refuge for wading birds.
    """),
}


class Comparison(NamedTuple):
    """Questions about the same fact of `{a}` and `{b}`, which is reached along `path`."""

    kind: str
    path: tuple[str, ...]
    smaller: tuple[str, ...]
    """Questions whose answer is the one with the smaller number."""
    larger: tuple[str, ...]


def _comparison(kind: str, path: str, smaller: str, larger: str) -> Comparison:
    return Comparison(
        kind,
        tuple(path.split()),
        *(tuple(f"{start}, {{a}} or {{b}}?" for start in _each(starts)) for starts in (smaller, larger)),
    )


COMPARISONS = (
    _comparison("person", "born", "Who was born first | Who was born earlier", "Who was born later"),
    _comparison("person", "died", "Who died first | Who died earlier", "Who died later | Who died more recently"),
    _comparison("film", "released", "Which film was released first", "Which film was released more recently"),
    _comparison("novel", "published", "Which novel was published earlier", "Which novel was published later"),
    _comparison("university", "founded", "Which was founded first", "Which was established later"),
    _comparison("company", "founded", "Which firm was established earlier", "Which company was founded later"),
    _comparison("city", "population", "Which city has the smaller population", "Which has the larger population"),
)

BRIDGE_COMPARISONS = (
    _comparison(
        "film",
        "director born",
        "Which film has the director who was born first",
        "Which film's director was born later",
    ),
    _comparison(
        "film", "composer died", "Which film's composer died earlier", "Which film has the composer who died later"
    ),
    _comparison(
        "novel", "author born", "Which novel's author was born earlier", "Which novel has the author who was born later"
    ),
    _comparison(
        "company", "founder born", "Which company's founder was born first", "Which firm's founder was born later"
    ),
    _comparison("person", "spouse died", "Whose spouse died first", "Whose spouse died later"),
    _comparison(
        "person",
        "birthplace population",
        "Whose birthplace has the smaller population",
        "Whose birthplace has the larger population",
    ),
)


class YesNoForm(NamedTuple):
    """Yes-or-no questions on whether `path` leads from `{a}` and `{b}` to the same thing."""

    kind: str
    path: tuple[str, ...]
    questions: tuple[str, ...]


YES_NO_FORMS = tuple(
    YesNoForm(kind, tuple(path.split()), _each(questions))
    for kind, path, questions in (
        ("person", "birthplace", "Were {a} and {b} born in the same city? | Do {a} and {b} share a birthplace?"),
        ("person", "school", "Did {a} and {b} study at the same school? | Were {a} and {b} educated at one place?"),
        ("city", "country", "Are {a} and {b} in the same country? | Do {a} and {b} lie in the same country?"),
        ("film", "studio", "Were {a} and {b} produced by the same studio?"),
        ("novel", "publisher", "Do {a} and {b} have the same publisher?"),
        ("film", "director school", "Did the directors of {a} and {b} study at the same school?"),
        ("person", "birthplace country", "Are the birthplaces of {a} and {b} in the same country?"),
    )
)
