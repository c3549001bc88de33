// Making elements. Text reaches the page only as text nodes, and never as markup.

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const clamped = (value, low, high) => Math.min(Math.max(value, low), high);

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function button(className, onclick, ...children) {
  return Object.assign(html("button", className, ...children), { onclick });
}

function figure(value, signed = false) {
  if (value == null) return "–";
  const size = Math.abs(value);
  const digits = size >= 1000 ? Math.round(size).toLocaleString("en") : String(Number(size.toPrecision(size < 1 ? 3 : 4)));
  return (value < 0 ? "−" : signed && value > 0 ? "+" : "") + digits;
}

// Scrolls one box and nothing around it, so that an element shows, from its top if it is too tall.
function reveal(box, element) {
  const top = element.offsetTop - 4;
  box.scrollTop = Math.min(top, Math.max(box.scrollTop, top + element.offsetHeight + 8 - box.clientHeight));
}
