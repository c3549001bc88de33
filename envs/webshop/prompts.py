"""WebShop's instruction to a language model, and the advice for each category of product."""

from agentbench.core.chat import Chat, Tool

CHAT = Chat(
    layout="turns",
    tag="action",
    stop=("</action>",),
    instruction=(
        "You are shopping online for a customer. Find a product that meets the whole instruction, select the options "
        "that it asks for, and buy. Turns are limited, and a purchase is final. There are two actions:\n"
        "- search[WORDS]: lists the products that match the words. It works on every page.\n"
        "- click[LABEL]: opens a product by its code, selects an option, or presses a button of the page.\n"
        "Think briefly if you need to, then give exactly one action between <action> and </action>."
    ),
    template="{observation}\n\nAdmissible actions:\nsearch[WORDS]\n{actions}",
    tools=(
        Tool("search", "List the products that match some words.", {"keywords": "The words."}, "search[{keywords}]"),
        Tool(
            "click",
            "Open a product, select an option or press a button.",
            {"label": "A product's code, an option or a button, as the page shows it."},
            "click[{label}]",
        ),
    ),
    skills={
        "": (
            "Split the instruction into the kind of product, its qualities, the options and the price limit. Search "
            "for the kind, the qualities and any unusual option value; the search matches words, so a price only adds "
            "noise. Skip results that cost too much or are another kind of product. On a product's page, first see "
            "that it offers every option asked for. A quality that the title does not state may be under description "
            "or features; < prev returns from there and keeps your selection. If something is missing, go back and "
            "try the next likely result, and prefer new words to a third page of results. Click one value in each "
            "group that the instruction mentions, spelt exactly as the page spells it. The page may look the same "
            "afterwards: do not click again. Leaving the product clears the selection. Keep a turn for each option "
            "and one for buy now, since a near miss earns part of the reward and no purchase earns nothing."
        ),
        "fashion": (
            "Clothes and shoes have many close colours and sizes, and often a fit. Tell large from x-large, and a "
            "colour from the same colour with a number. Check whom the item is for. Fabric, closure, sole and "
            "washing are usually under features."
        ),
        "beauty": (
            "Make sure of the form, such as a cream, an oil or a tool, since a brand's titles look alike. The skin or "
            "hair type and what the product is free of are often only in the description. Shade, scent and volume "
            "are options."
        ),
        "electronics": (
            "Searches mix devices with their cases, cables and mounts, so check which of them a title is. Capacity, "
            "length and model are options; what a device can do is usually under features."
        ),
        "garden": (
            "This department holds furniture and things for the home. Sizes are written in many ways, so compare the "
            "numbers and their order, and look for shape or the number of pieces as a further option. Material and "
            "assembly are usually under features."
        ),
        "outdoors": (
            "Gear comes in near copies that differ in one property, such as weight or how it stands up to weather. "
            "Check each property that is asked for under description and features before you select a size."
        ),
        "pets": (
            "Check which animal a product is for, and of what size or age. Ingredients, material and cleaning are "
            "usually under features or description; size and flavour are options."
        ),
        "grocery": (
            "Flavour and pack size are options, and the title names just one of each, so open a product even if its "
            "title has another. Claims about diet and ingredients are under features or description."
        ),
    },
)
