"""The built-in shop's sentences: titles, descriptions, bullets and instructions."""

from collections.abc import Sequence

from agentbench.core.rng import Rng
from agentbench.envs.webshop.generate.departments import Feature, Role

_BRAND_STARTS = ("Al", "Bre", "Cor", "Dun", "El", "Fen", "Gal", "Hol", "Ist", "Jor", "Kel", "Lum", "Mor", "Nev", "Ost")
_BRAND_ENDS = ("avik", "beck", "dara", "enzo", "idge", "lyra", "mund", "nuvo", "quist", "rell", "thea", "vane", "wyn")
_EDITIONS = ("Classic", "Signature", "Essential", "Premium", "Heritage", "Select", "Deluxe", "Everyday", "Prime")
_TITLES = (
    "{brand} {edition} {name} {model}",
    "{brand} {name}, {edition} Series {model}",
    "{name} by {brand} - {edition} {model}",
    "{brand} {model} {name} ({edition} Edition)",
)
_OPENINGS = (
    "Meet the {name} from {brand}.",
    "{brand} presents its latest {name}.",
    "Say hello to the {brand} {name}.",
    "{brand} took a fresh look at the {name}.",
)
_CLAIMS: dict[Role, tuple[str, ...]] = {
    "is": ("This one is {}.", "We made sure that it is {}.", "Buyers like that it is {}.", "It is also {}."),
    "with": ("Included: {}.", "You also get the benefit of {}.", "A highlight: {}.", "Note the {}."),
    "for": ("It was made for {}.", "We recommend it for {}.", "A good pick for {}.", "It is meant for {}."),
}
_POINTS: dict[Role, tuple[str, ...]] = {
    "is": ("{}, as confirmed by our own checks", "{}: one less thing to think about", "{} by design"),
    "with": ("{} at no extra cost", "{}, a detail that buyers asked for", "{}: new in this version"),
    "for": ("ideal for {}", "developed for {}", "well suited for {}"),
}
_CLOSINGS = (
    "Every order is inspected before it leaves us.",
    "Write to us whenever you have a question.",
    "We have been in this business for decades.",
    "Thousands of customers have already switched.",
    "Our team stands behind everything that we sell.",
)
_SERVICES = (
    "Ships within two working days",
    "Returns are accepted for thirty days",
    "Sold directly by the maker",
    "Support answers every weekday",
    "Arrives in a plain carton",
    "Tracking is sent upon dispatch",
)

_REQUESTS = (
    "i am looking for {}",
    "i need {}",
    "i'd like to buy {}",
    "please get me {}",
    "can you order {} for me",
    "i'm shopping for {}",
    "help me track down {}",
    "my sister asked for {}",
)
_WISHES: dict[Role, tuple[str, ...]] = {
    "is": ("they have to be {}", "make sure they are {}", "only {} ones will do", "i prefer them {}"),
    "with": ("they should come with {}", "i want the kind with {}", "i can't do without the {}"),
    "for": ("they are for {}", "they need to be good for {}", "i'll use them for {}"),
}
_CHOICES = ("pick {value} as the {group}", "the {group} should be {value}", "go with {value}", "i'll take {value}")
_UNCOUNTED = ("coffee", "tea", "mix", "brew", "mouse")


def brand(rng: Rng) -> str:
    """An invented maker's name."""
    return rng.choice(_BRAND_STARTS) + rng.choice(_BRAND_ENDS)


def plural(kind: str) -> str:
    """A kind of product as a shopper asks for it."""
    if kind.endswith("ss"):
        return f"{kind}es"
    return kind if kind.endswith(("s", *_UNCOUNTED)) else f"{kind}s"


def title(rng: Rng, maker: str, name: str) -> str:
    """A title, which tells nothing of the product's features."""
    model = f"{rng.choice('DHKMRTVXZ')}{rng.between(100, 999)}"
    return rng.choice(_TITLES).format(brand=maker, name=name.title(), edition=rng.choice(_EDITIONS), model=model)


def description(rng: Rng, maker: str, name: str, features: Sequence[Feature]) -> str:
    """A description that claims the features."""
    claims = [rng.choice(_CLAIMS[feature.role]).format(feature.text) for feature in rng.shuffled(features)]
    return " ".join([rng.choice(_OPENINGS).format(brand=maker, name=name), *claims, rng.choice(_CLOSINGS)])


def bullets(rng: Rng, features: Sequence[Feature]) -> tuple[str, ...]:
    """Bullets that claim the features, but never in the first, which is the only one that search reads."""
    first, other = rng.sample(_SERVICES, 2)
    points = [rng.choice(_POINTS[feature.role]).format(feature.text).capitalize() for feature in features]
    return (first, *rng.shuffled([other, *points]))


def synthetic_request(query: str, features: Sequence[Feature], options: Sequence[tuple[str, str]]) -> str:
    """An instruction in the shape of upstream's synthetic ones, without the price."""
    adjectives, parts, uses = (
        ", ".join(feature.text for feature in features if feature.role == role) for role in ("is", "with", "for")
    )
    choices = ", and ".join(f"{group}: {value}" for group, value in options)
    pieces = (("", adjectives), ("", query), ("with ", parts), ("for ", uses), ("with ", choices))
    return " ".join(["Find me", *(lead + text for lead, text in pieces if text)])


def human_request(rng: Rng, query: str, features: Sequence[Feature], options: Sequence[tuple[str, str]]) -> str:
    """An instruction in a shopper's voice, without the price. Some wishes join the request, and the rest follow it."""
    thing, later = query, []
    joined: list[str] = []
    for text, role in features:
        if role in joined or rng.below(2):
            later.append(rng.choice(_WISHES[role]).format(text))
        else:
            thing = f"{text} {thing}" if role == "is" else f"{thing} {role} {text}"
            joined.append(role)
    for group, value in options:
        if group in ("color", "finish", "scent", "flavor") and rng.below(2):
            thing = f"{thing} in {value}"
        else:
            later.append(rng.choice(_CHOICES[:2] if value.isdigit() else _CHOICES).format(group=group, value=value))
    request = rng.choice(_REQUESTS).format(thing)
    for place, wish in enumerate(rng.shuffled(later)):
        request += (
            rng.choice((". ", ", and ", ". also, ")) if place else "? " if request[:3] == "can" else ". "
        ) + wish
    return request
