"""Which of the 544 goals AgentGym's published training demonstrations cover."""

TRAIN, HELDOUT = SPLITS = ("agentgym_train", "agentgym_heldout")

# AgentGym's ids are positions that vary between machines, so these come from the goals that its 374 episodes state.
_WITHOUT_DEMONSTRATION = """
acacia_trapdoor acacia_wood andesite andesite_slab andesite_stairs andesite_wall armor_stand beacon birch_fence_gate
birch_wood black_banner black_bed black_carpet black_dye black_wool blackstone_slab blackstone_wall blue_banner blue_bed
blue_concrete_powder blue_wool bone_block bookshelf bricks brown_banner brown_bed brown_carpet brown_stained_glass
campfire carrot_on_a_stick chain chest chest_minecart chiseled_quartz_block cobblestone_slab comparator crimson_door
crimson_pressure_plate crimson_stairs crossbow cyan_banner cyan_bed cyan_carpet cyan_stained_glass
cyan_stained_glass_pane dark_oak_button dark_oak_fence dark_oak_fence_gate dark_oak_stairs dark_oak_trapdoor
dark_prismarine dark_prismarine_stairs diorite_stairs end_rod fishing_rod fletching_table glass_bottle glowstone
gold_block gold_ingot golden_axe golden_boots golden_pickaxe golden_sword granite_slab granite_stairs granite_wall
gray_banner gray_bed gray_carpet gray_stained_glass_pane green_banner green_bed green_carpet green_stained_glass_pane
green_terracotta grindstone honey_bottle hopper iron_chestplate iron_nugget iron_pickaxe iron_trapdoor item_frame
jungle_fence jungle_fence_gate lapis_block lectern light_blue_banner light_blue_bed light_blue_carpet
light_blue_terracotta light_gray_banner light_gray_bed light_gray_carpet light_gray_concrete_powder light_gray_dye
lime_banner lime_bed lime_carpet lime_concrete_powder lime_terracotta lodestone magenta_banner magenta_bed
magenta_carpet magenta_concrete_powder magenta_wool magma_block mojang_banner_pattern mossy_cobblestone_stairs
mossy_cobblestone_wall mossy_stone_brick_stairs mossy_stone_bricks mushroom_stew netherite_block oak_button
orange_banner orange_bed painting pink_banner pink_bed pink_dye pink_wool piston polished_andesite
polished_andesite_slab polished_andesite_stairs polished_basalt polished_diorite polished_diorite_slab polished_granite
polished_granite_slab polished_granite_stairs prismarine_bricks purple_banner purple_carpet purple_stained_glass_pane
rabbit_stew red_banner red_bed red_carpet red_nether_brick_slab red_nether_brick_stairs red_nether_brick_wall
red_sandstone redstone_block repeater sandstone_slab shulker_box soul_campfire spruce_sign stick sticky_piston
stone_pressure_plate stripped_jungle_wood tnt torch trapped_chest tripwire_hook turtle_helmet warped_button
warped_fungus_on_a_stick warped_planks white_banner white_stained_glass_pane yellow_banner yellow_bed yellow_carpet
yellow_dye
"""
_HELDOUT_IDS = frozenset(_WITHOUT_DEMONSTRATION.split())


def split_of(task_id: str) -> str:
    """The one of `SPLITS` that holds a goal of the built-in recipes."""
    return HELDOUT if task_id in _HELDOUT_IDS else TRAIN
