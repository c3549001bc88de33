"""What the built-in shop sells. Episodes depend on every entry and on their order.

An aisle's features suit all its kinds and can all hold at once, and none is part of another or of a title. No option
value holds a colour's name inside a word (as `standard` holds `tan`), which upstream's reward could never match.
"""

from typing import Literal, NamedTuple

Role = Literal["is", "with", "for"]


class Feature(NamedTuple):
    """A product attribute, and its role in a sentence: as an adjective, after `with`, or after `for`."""

    text: str
    role: Role


class Aisle(NamedTuple):
    """Kinds of product that are described in the same terms."""

    category: str
    path: str
    kinds: tuple[tuple[str, int], ...]
    """The name and the typical price of each kind of product."""
    styles: tuple[str, ...]
    """The words in a title that tell the product lines of a kind apart."""
    features: tuple[Feature, ...]
    options: tuple[tuple[str, tuple[str, ...]], ...]


def _items(text: str) -> tuple[str, ...]:
    return tuple(item.strip() for item in text.split(",") if item.strip())


def _aisle(place: str, kinds: str, styles: str, features: str, **options: str) -> Aisle:
    """Read an aisle. `features` lists adjectives, then parts, then uses, with a semicolon between the lists."""
    category, path = place.split(": ")
    roles: tuple[Role, ...] = ("is", "with", "for")
    return Aisle(
        category,
        path,
        tuple((name, int(cost)) for name, _, cost in (kind.rpartition(" ") for kind in _items(kinds))),
        _items(styles),
        tuple(
            Feature(text, role) for role, part in zip(roles, features.split(";"), strict=True) for text in _items(part)
        ),
        tuple((name.replace("_", " "), _items(values)) for name, values in options.items()),
    )


_CLOTH = "black, navy, olive, burgundy, charcoal, ivory, teal, mustard, khaki, coral, plum, white"
_DECOR = "beige, ivory, teal, mustard, slate, taupe, navy, rust, blush, charcoal, olive"
_GEAR = "black, red, blue, green, orange, yellow, purple, gray, teal, white"
_DEVICE = "black, white, silver, graphite, blue, pink, gold, mint"
_WOOD = "walnut, oak, espresso, maple, cherry, birch, white, black"
_METAL = "brass, chrome, nickel, bronze, copper, pewter, black, white"
_SIZES = "x-small, small, medium, large, x-large, xx-large, 3x-large"
_SHOES = "6, 7, 8, 9, 10, 11, 12, 13"
_PACKS = "3-pack, 4-pack, 6-pack, 8-pack, 12-pack, 50-pack"
_BOTTLES = "2 oz, 3 oz, 4 oz, 6 oz, 8 oz, 10 oz"
_SCENTS = "lavender, coconut, eucalyptus, jasmine, citrus, vanilla, cedar, chamomile, bergamot"

AISLES = (
    _aisle(
        "fashion: Tops",
        "polo shirt 30, henley 30, tunic 40, hoodie 50",
        "cotton, linen, bamboo, merino, hemp, modal",
        "machine washable, moisture wicking, wrinkle resistant, preshrunk, tagless;"
        "chest pocket, flatlock seams, sun protection, side vents; daily wear",
        color=_CLOTH,
        size=_SIZES,
    ),
    _aisle(
        "fashion: Bottoms",
        "cargo pants 50, joggers 40, bermuda shorts 30, midi skirt 40",
        "twill, corduroy, chambray, ripstop, seersucker, poplin",
        "quick drying, stain repellent, fade resistant, machine washable;"
        "elastic waist, drawstring closure, hidden pocket, belt loops, reinforced seams; business travel",
        color=_CLOTH,
        size=_SIZES,
    ),
    _aisle(
        "fashion: Outerwear",
        "parka 140, bomber jacket 90, trench coat 120, anorak 80",
        "quilted, waxed, softshell, tweed, herringbone, colorblock",
        "windproof, water repellent, packable, breathable;"
        "detachable hood, fleece lining, adjustable cuffs, reflective trim, inner pockets; cold weather",
        color=_CLOTH,
        size=_SIZES,
    ),
    _aisle(
        "fashion: Shoes",
        "ankle boots 100, loafers 70, sneakers 70, clogs 50",
        "suede, canvas, nubuck, leather, felt, knit",
        "slip resistant, waterproof, lightweight, odor resistant;"
        "arch support, rubber sole, memory foam, wide toe box, padded collar; long walks",
        color=_CLOTH,
        size=_SHOES,
    ),
    _aisle(
        "fashion: Bags",
        "backpack 60, duffel bag 70, messenger bag 60, tote 40",
        "canvas, nylon, leather, denim, cork, oilcloth",
        "water repellent, scuff resistant, lightweight;"
        "laptop sleeve, lockable zippers, bottle holder, padded straps, key clip; air travel, commuting",
        color=_CLOTH,
        capacity="12 liter, 18 liter, 24 liter, 30 liter, 36 liter, 45 liter",
    ),
    _aisle(
        "beauty: Hair Care",
        "shampoo 20, conditioner 20, hair mask 30, scalp serum 30",
        "argan, keratin, biotin, jojoba, avocado, rosemary",
        "sulfate free, cruelty free, vegan, ph balanced;"
        "pump dispenser, heat protection, silk protein; split ends, frizz control, tight curls",
        scent=_SCENTS,
        size=_BOTTLES,
    ),
    _aisle(
        "beauty: Skin Care",
        "body lotion 20, facial cleanser 20, night cream 40, hand balm 20",
        "shea, aloe, oatmeal, collagen, squalane, calendula",
        "paraben free, dermatologist tested, hypoallergenic, cruelty free, non greasy;"
        "hyaluronic acid, ceramides, niacinamide; sensitive skin, dark spots",
        scent=_SCENTS,
        size=_BOTTLES,
    ),
    _aisle(
        "beauty: Makeup",
        "lipstick 20, eyeshadow 20, lip liner 20, cheek tint 20",
        "matte, satin, shimmer, velvet, metallic, sheer",
        "long lasting, smudge proof, highly pigmented, vegan, fragrance free, blendable;"
        "refillable case, compact mirror, jojoba oil; stage wear",
        color="coral, mauve, plum, peach, nude, mocha, rose, bronze, merlot",
    ),
    _aisle(
        "beauty: Grooming Tools",
        "beard trimmer 50, electric shaver 70, hair clipper 50, epilator 60",
        "ceramic, precision, barber, compact, turbo, ergonomic",
        "rechargeable, showerproof, dual voltage, whisper quiet;"
        "travel lock, charging dock, cleaning brush, battery indicator, storage pouch; sensitive skin",
        color=_DEVICE,
    ),
    _aisle(
        "electronics: Audio",
        "headphones 90, earbuds 60, portable speaker 70, gaming headset 80",
        "studio, sport, retro, mini, rugged, slimline",
        "splash proof, fast charging, voice controlled;"
        "deep bass, multipoint pairing, carrying case, low latency, touch controls, equalizer app; conference calls",
        color=_DEVICE,
    ),
    _aisle(
        "electronics: Computer Accessories",
        "keyboard 60, mouse 30, trackpad 60, number pad 30",
        "wireless, ergonomic, aluminum, slimline, compact, bluetooth",
        "backlit, rechargeable, programmable, spill resistant, plug and play;"
        "silent clicks, wrist rest, onboard memory, sleep mode; left handed use",
        color=_DEVICE,
    ),
    _aisle(
        "electronics: Cables",
        "hdmi cable 20, ethernet cable 20, usb cable 20, aux cord 20",
        "braided, flat, coiled, armored, angled, silicone",
        "gold plated, tangle free, double shielded, flame retardant, bend tested;"
        "strain relief, dust caps, lifetime warranty, ferrite core; outdoor runs",
        color=_GEAR,
        length="3 feet, 6 feet, 10 feet, 15 feet, 25 feet, 50 feet",
    ),
    _aisle(
        "electronics: Cameras",
        "dash cam 100, security camera 80, action camera 160, video doorbell 120",
        "1080p, 4k, panoramic, mini, wifi, fisheye",
        "weatherproof, tamper resistant;"
        "night vision, motion detection, loop recording, image stabilization, cloud backup, magnetic mount,"
        "time lapse, phone alerts;",
        color=_DEVICE,
        storage="16 gb, 32 gb, 64 gb, 128 gb, 256 gb, 512 gb",
    ),
    _aisle(
        "garden: Cabinets & Tables",
        "nightstand 110, console table 170, bookcase 150, writing desk 200",
        "farmhouse, industrial, scandinavian, rustic, coastal, midcentury",
        "scratch resistant, fully assembled, sustainably sourced;"
        "soft close drawers, cable cutout, leveling feet, wall anchor, adjustable shelf; small spaces, home office",
        finish=_WOOD,
        width="24in, 30in, 36in, 42in, 48in, 60in",
    ),
    _aisle(
        "garden: Seating",
        "armchair 260, bar stool 110, dining chair 120, loveseat 420",
        "velvet, boucle, rattan, tufted, leather, wingback",
        "heavy duty, stain repellent, fully assembled, pet friendly;"
        "lumbar support, removable cover, floor protectors, steel frame, memory foam; small spaces",
        color=_DECOR,
    ),
    _aisle(
        "garden: Bedding",
        "duvet cover 70, sheet set 60, quilt 90, comforter 100",
        "percale, sateen, flannel, linen, jersey, microfiber",
        "machine washable, hypoallergenic, wrinkle resistant, breathable, fade resistant, preshrunk;"
        "matching pillowcases, double stitching, storage bag; hot sleepers",
        color=_DECOR,
        size="crib, twin, full, queen, king, daybed",
    ),
    _aisle(
        "garden: Lighting",
        "pendant light 80, wall sconce 60, floor lamp 100, chandelier 190",
        "industrial, globe, lantern, geometric, vintage, minimalist",
        "dimmable, energy saving, height adjustable, damp rated;"
        "glass shade, remote control, led bulbs, sleep timer; dining room, hallways",
        finish=_METAL,
    ),
    _aisle(
        "garden: Rugs",
        "area rug 130, doormat 30, kitchen mat 40, playroom carpet 80",
        "jute, shag, braided, chenille, moroccan, striped",
        "machine washable, non shedding, stain repellent, handwoven, pet friendly, fade resistant;"
        "grippy backing, bound edges, cushioned core; high traffic",
        color=_DECOR,
        shape="round, oval, square, runner, hexagon, oblong",
    ),
    _aisle(
        "garden: Cookware",
        "frying pan 50, saucepan 50, stockpot 70, wok 60",
        "ceramic, stainless, enameled, copper, anodized, granite",
        "dishwasher safe, nonstick, induction ready, ovenproof, warp resistant;"
        "glass lid, pour spout, stay cool handle, hanging loop; campfire cooking",
        size="7 inch, 8 inch, 9 inch, 10 inch, 12 inch, 14 inch",
    ),
    _aisle(
        "grocery: Snacks",
        "granola bars 20, cookies 20, trail mix 20, wafers 20",
        "almond, oat, hazelnut, quinoa, cashew, sesame",
        "gluten free, non gmo, kosher, high protein, low sugar, individually wrapped, plant based;"
        "added fiber, sea salt; lunch boxes",
        flavor="chocolate, vanilla, cinnamon, maple, cranberry, coconut, lemon, caramel, ginger",
        size=_PACKS,
    ),
    _aisle(
        "grocery: Coffee & Tea",
        "ground coffee 20, espresso pods 30, loose leaf tea 20, cold brew 30",
        "kenyan, sumatran, breakfast, highland, rwandan, reserve",
        "certified organic, fair trade, decaffeinated, single origin, small batch, low acid, kosher;"
        "compostable packaging, harvest date; gift giving",
        flavor="hazelnut, vanilla, cinnamon, caramel, cardamom, mocha, original, toffee",
        size=_PACKS,
    ),
    _aisle(
        "grocery: Pantry",
        "pasta sauce 20, salad dressing 20, salsa 20, marinade 20",
        "garlic, chipotle, basil, mango, truffle, tomatillo",
        "low sodium, keto friendly, gluten free, shelf stable, non gmo, certified organic, small batch;"
        "olive oil, resealable lid; meal prep",
        heat="mild, medium, hot, fiery, smoky, zesty",
        size=_PACKS,
    ),
    _aisle(
        "outdoors: Camping",
        "tent 170, hammock 60, sleeping bag 90, bivy sack 100",
        "alpine, ultralight, expedition, backcountry, festival, desert",
        "waterproof, tear resistant, flame retardant, quick drying;"
        "mosquito net, compression straps, repair kit, taped seams, gear pocket; winter trips",
        color=_GEAR,
    ),
    _aisle(
        "outdoors: Drinkware",
        "water bottle 30, travel mug 30, tumbler 30, thermos 40",
        "stainless, enamel, hammered, slim, ceramic, textured",
        "leak proof, bpa free, dishwasher safe, vacuum insulated, dent resistant;"
        "straw lid, carry loop, tea infuser, wide mouth; road trips",
        color=_GEAR,
        capacity="12 oz, 16 oz, 20 oz, 24 oz, 32 oz, 40 oz",
    ),
    _aisle(
        "pets: Pet Gear",
        "dog harness 30, dog leash 20, cat collar 20, puppy vest 30",
        "nylon, leather, neoprene, mesh, plaid, hemp",
        "reflective, chew resistant, machine washable, waterproof, adjustable;"
        "quick release buckle, name tag, soft padding, tracker pouch; obedience training",
        color=_GEAR,
        size=_SIZES,
    ),
)
