// The picture and the strips. Each is one path for a layer, however many turns there are.

const MARGIN = 55;
const RING = 27;

const OUTLINES = {
  dots: (x, y, radius) => `M${x - radius} ${y}a${radius} ${radius} 0 1 0 ${2 * radius} 0a${radius} ${radius} 0 1 0 ${-2 * radius} 0`,
  boxes: (x, y, otherX, otherY) => `M${x} ${y}H${otherX}V${otherY}H${x}Z`,
  line: (x, y) => `L${x} ${y}`,
};

function itemsAt({ columns, since, until }, turn) {
  const items = [];
  for (let at = 0; at < columns[0].length; at++) {
    const shows = (since[at] ?? since) <= turn && (until === null || turn < (until[at] ?? until));
    if (shows) items.push([...columns.map((column) => column[at]), at]);
  }
  return items;
}

// Fills a <figure> with a picture from drawings.py, and returns the function that draws it at a turn.
function showPicture(box, { size, caption, layers }) {
  const shapes = layers.map((layer) => svg(layer.shape === "numbers" ? "g" : "path", { class: `${layer.shape} ${layer.tone}` }));
  const viewBox = [-MARGIN, -MARGIN, size[0] + 2 * MARGIN, size[1] + 2 * MARGIN].join(" ");
  const named = new Map(layers.filter((layer) => layer.name).map((layer) => [layer.name, layer]));
  const keys = [...named.values()].map((layer) => html("span", "key", html("i", `${layer.shape} ${layer.tone}`), layer.name));
  box.replaceChildren(
    svg("svg", { viewBox, role: "img", "aria-label": "The episode up to this turn" }, ...shapes),
    html("figcaption", "muted", ...keys, html("span", "caption", caption)),
  );
  return (turn) => layers.forEach((layer, at) => {
    const items = itemsAt(layer, turn);
    if (layer.shape === "numbers") {
      shapes[at].replaceChildren(...items.map(([x, y, number]) => svg("text", { x: x + 17, y: y - 15 }, String(number))));
    } else {
      const outline = items.map((item) => OUTLINES[layer.shape](...item)).join("").replace(/^L/, "M");
      const growing = layer.shape === "line" && Array.isArray(layer.since) && items.length;
      shapes[at].setAttribute("d", outline + (growing ? OUTLINES.dots(...items.at(-1).slice(0, 2), RING) : ""));
    }
  });
}

// A row with a bar for each turn, over marks for the invalid ones. `at` moves its cursor.
function makeStrip(name, values, invalid, choose) {
  const [low, high] = values.reduce(([least, most], value) => [Math.min(least, value), Math.max(most, value)], [0, 0]);
  const height = (value) => (high > low ? 1 + (18 * (high - value)) / (high - low) : 19);
  const bar = (turn, top, bottom) => `M${turn - 0.42} ${top}h0.84V${bottom}h-0.84Z`;
  const bars = (sign) => values.map((value, at) => (value * sign > 0 ? bar(at + 1, height(value), height(0)) : "")).join("");
  const cursor = svg("path", { class: "cursor" });
  const chart = svg(
    "svg",
    { viewBox: `-0.5 0 ${values.length + 1} 20`, preserveAspectRatio: "none", "aria-hidden": true },
    svg("path", { class: "refused", d: invalid.map((turn) => bar(turn, 0, 20)).join("") }),
    svg("path", { class: "zero", d: `M0.5 ${height(0)}h${values.length}` }),
    svg("path", { class: "gain", d: bars(1) }),
    svg("path", { class: "loss", d: bars(-1) }),
    cursor,
  );
  chart.onclick = ({ clientX }) => {
    const { left, width } = chart.getBoundingClientRect();
    choose(Math.floor(((clientX - left) / width) * (values.length + 1)));
  };
  const reading = html("span", "number");
  return {
    element: html("div", "strip", html("span", "muted", name), chart, reading),
    at(turn) {
      cursor.setAttribute("d", `M${turn} 0v20`);
      reading.textContent = turn ? figure(values[turn - 1], true) : "";
    },
  };
}
