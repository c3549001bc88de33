// Reading the blocks and the episodes that page.py and episodes.py wrote.

const KEPT_BLOCKS = 4;
const blockElements = document.querySelectorAll("script.block");
const keptBlocks = new Map();
let index;

async function unpack(element) {
  const letters = atob(element.textContent);
  const bytes = new Uint8Array(letters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = letters.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

async function readBlock(number) {
  const { lines, episodes } = await unpack(blockElements[number]);
  return { lines: lines.split("\n"), episodes, first: index.ends[number - 1] ?? 0 };
}

// The episode at a place in a section, with `text`, which joins stored lines.
async function readEpisode(section, place) {
  const number = index.ends.findIndex((end) => end > section.first + place);
  const reading = keptBlocks.get(number) ?? readBlock(number);
  keptBlocks.delete(number);
  keptBlocks.set(number, reading);
  if (keptBlocks.size > KEPT_BLOCKS) keptBlocks.delete(keptBlocks.keys().next().value);
  const { lines, episodes, first } = await reading;
  const text = (numbers = []) => numbers.map((line) => lines[line]).join("\n");
  const empty = { replies: [], actions: [], rewards: [], reasons: {}, credit: [], attemptEnds: [] };
  return { ...empty, ...episodes[section.first + place - first], text };
}

function textsOfTurn(episode, turn) {
  const said = [episode.reasoning, episode.replies, episode.actions, episode.metadata].map((texts) => texts?.[turn - 1]);
  return [...said, episode.reasons?.[turn], episode.seen?.[turn]];
}

function searchPattern(words) {
  return words ? new RegExp(words.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&"), "iu") : null;
}

// For each episode of a section, the first turn that matches, or -1. It returns null once it is no longer `wanted`.
async function searchSection(section, pattern, wanted) {
  const turns = Int32Array.from(section.columns.task ?? [], (task) => (pattern.test(task) ? 0 : -1));
  const [from, to] = [section.first, section.first + section.count];
  for (const [number, end] of index.ends.entries()) {
    if (end <= from || (index.ends[number - 1] ?? 0) >= to) continue;
    const { lines, episodes, first } = await (keptBlocks.get(number) ?? readBlock(number));
    if (!wanted()) return null;
    const matches = lines.map((line) => pattern.test(line));
    const matching = (numbers) => numbers?.some((line) => matches[line]);
    for (let at = Math.max(first, from); at < Math.min(end, to); at++) {
      const episode = episodes[at - first];
      const last = section.columns.turns[at - from];
      for (let turn = 0; turn <= last && turns[at - from] < 0; turn++) {
        if (textsOfTurn(episode, turn).some(matching) || (turn === last && matching(episode.error))) turns[at - from] = turn;
      }
    }
  }
  return turns;
}
