// The current selection, the URL fragment that names it, and the controls and keys that change it.

const FILTERS = ["type", "outcome", "update", "search", "sort"];
const now = { section: null, places: [], position: 0, turn: 0, episode: null, row: null, search: null };
let markRow, moveTo, searchTimer, addressTimer;
let latestFilter = 0;
let latestEpisode = 0;
let working = 0;

const filters = () => Object.fromEntries(FILTERS.map((id) => [id, byId(id).value]));

function tell(problem) {
  byId("problem").textContent = problem;
  byId("problem").hidden = !problem;
}

async function work(task) {
  byId("panes").ariaBusy = ++working > 0;
  try {
    await task();
  } catch (error) {
    tell(`The episodes cannot be read: ${error.message} Write the page again, or use a newer browser.`);
  } finally {
    byId("panes").ariaBusy = --working > 0;
  }
}

// Browsers limit how often an address may change, so a held key changes it once.
function writeAddress() {
  clearTimeout(addressTimer);
  addressTimer = setTimeout(() => {
    const { row, turn } = now;
    const episode = row && byId("episode").offsetParent && { task: row.task, repeat: row.repeat, of: row.update, turn };
    const parts = Object.entries({ env: now.section.name, ...filters(), ...episode });
    history.replaceState(null, "", `#${new URLSearchParams(parts.filter(([, value]) => value != null && value !== ""))}`);
  }, 150);
}

async function readAddress() {
  clearTimeout(addressTimer);
  const asked = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const section = index.sections.find(({ name }) => name === asked.env);
  chooseSection(section ?? index.sections[0]);
  for (const id of FILTERS) byId(id).value = asked[id] ?? "";
  const unknown = FILTERS.filter((id) => byId(id).selectedIndex < 0);
  for (const id of unknown) byId(id).value = "";
  const { task, repeat, update } = now.section.columns;
  const fits = (value, wanted) => wanted === undefined || String(value) === wanted;
  const named = (place) => fits(task[place], asked.task) && fits(repeat[place], asked.repeat) && fits(update[place], asked.of);
  showPane("task" in asked ? "episode" : "list");
  await applyFilters(named, /^\d+$/.test(asked.turn) ? Number(asked.turn) : undefined);
  const missing = [asked.env && !section && "env", ...unknown, "task" in asked && !now.places.some(named) && "task"].find(Boolean);
  if (missing) tell(`The link's ${missing} matches nothing on this page.`);
}

function chooseSection(section) {
  Object.assign(now, { section, search: null });
  byId("env").value = section.name;
  fillFilters(section);
}

// Lists what passes the filters, and opens the first episode that is `preferred`, or else the first.
async function applyFilters(preferred = () => true, turn = undefined) {
  const ticket = ++latestFilter;
  const { section } = now;
  const words = byId("search").value;
  tell("");
  if (now.search?.words !== words) {
    const pattern = searchPattern(words);
    if (pattern) byId("tally").textContent = "Searching…";
    const turns = pattern && (await searchSection(section, pattern, () => ticket === latestFilter));
    if (ticket !== latestFilter) return;
    now.search = { words, pattern, turns };
  }
  now.places = passing(section, filters(), now.search.turns);
  markRow = showList(section, now.places, (position) => work(() => openFromList(position)));
  await chooseEpisode(Math.max(0, now.places.findIndex(preferred)), turn);
}

async function chooseEpisode(position, turn = undefined) {
  const ticket = ++latestEpisode;
  if (!now.places.length) {
    Object.assign(now, { episode: null, row: null });
    byId("episode").hidden = true;
    showPane("list");
    return writeAddress();
  }
  const { section, search } = now;
  if (!search) return;
  now.position = clamped(position, 0, now.places.length - 1);
  const place = now.places[now.position];
  markRow(now.position);
  const episode = await readEpisode(section, place);
  if (ticket !== latestEpisode) return;
  Object.assign(now, { episode, row: rowOf(section, place) });
  byId("episode").hidden = false;
  moveTo = showEpisode(episode, now.row, search.pattern, chooseTurn);
  chooseTurn(turn ?? search.turns?.[place] ?? (episode.picture ? Infinity : 0));
}

function chooseTurn(turn, { stay = false } = {}) {
  if (!now.row) return;
  now.turn = clamped(turn, 0, now.row.turns);
  moveTo(now.turn, stay);
  writeAddress();
}

// A narrow screen shows one pane at a time.
function showPane(name) {
  document.body.dataset.pane = name;
}

async function openFromList(position) {
  showPane("episode");
  await chooseEpisode(position);
  if (!byId("finder").offsetParent) byId("turns").focus({ preventScroll: true });
}

function backToList() {
  showPane("list");
  writeAddress();
  if (!now.row || !now.places.length) return;
  markRow(now.position);
  byId("rows").querySelector("[aria-current]").focus({ preventScroll: true });
}

function leaveSearch() {
  clearTimeout(searchTimer);
  work(async () => {
    if (now.search?.words !== byId("search").value) await applyFilters();
    backToList();
  });
}

function nextInvalid() {
  const turns = Object.keys(now.episode?.reasons ?? {}).map(Number);
  if (turns.length) chooseTurn(turns.find((turn) => turn > now.turn) ?? turns[0]);
}

const moveBy = (episodes) => () => work(() => chooseEpisode(now.position + episodes));
const stepBy = (turns) => () => chooseTurn(now.turn + turns);
const KEYS = {
  j: moveBy(1),
  k: moveBy(-1),
  ArrowRight: stepBy(1),
  ArrowLeft: stepBy(-1),
  Home: stepBy(-Infinity),
  End: stepBy(Infinity),
  i: nextInvalid,
  "/": () => (showPane("list"), byId("search").select()),
  Escape: backToList,
};

function onKey(event) {
  const { key, target } = event;
  let keys = KEYS;
  if (target.closest("#rows")) keys = { ...KEYS, ArrowDown: KEYS.j, ArrowUp: KEYS.k };
  if (target.id === "search") keys = { Enter: leaveSearch, Escape: leaveSearch };
  if (target.matches("select")) keys = {};
  const action = keys[key];
  if (!action || event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
}

function connect() {
  byId("env").append(...index.sections.map(({ name, count }) => new Option(`${name} (${count.toLocaleString("en")})`, name)));
  byId("env").hidden = index.sections.length < 2;
  byId("filters").onsubmit = (event) => event.preventDefault();
  byId("filters").oninput = ({ target }) => {
    clearTimeout(searchTimer);
    if (target.id === "env") chooseSection(index.sections[target.selectedIndex]);
    if (target.id === "search") searchTimer = setTimeout(() => work(applyFilters), 150);
    else work(applyFilters);
  };
  byId("turn").oninput = ({ target }) => chooseTurn(target.valueAsNumber);
  const turnPage = (pages) => () => moveBy(pages * PAGE_ROWS - (now.position % PAGE_ROWS))();
  const clicks = {
    "earlier-page": turnPage(-1),
    "later-page": turnPage(1),
    "previous-episode": KEYS.k,
    "next-episode": KEYS.j,
    "previous-turn": KEYS.ArrowLeft,
    "next-turn": KEYS.ArrowRight,
    "to-list": backToList,
  };
  for (const [id, action] of Object.entries(clicks)) byId(id).onclick = action;
  document.onkeydown = onKey;
  window.onhashchange = () => work(readAddress);
}

work(async () => {
  index = await unpack(byId("index"));
  if (!index.sections.length) return tell("There are no episodes to show.");
  connect();
  await readAddress();
});
