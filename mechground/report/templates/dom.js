// Small helpers. Text only ever enters the page as text nodes, never as HTML.

const DATA = JSON.parse(document.getElementById("data").textContent);
const WIDGETS = {}; // by name: what a probe's script adds to the page

function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function fixed(value, digits = 2) {
  if (value === null || value === undefined) return "–";
  const text = value.toFixed(digits);
  return Number(text) === 0 ? text.replace("-", "") : text.replace("-", "−");
}

// A table's cell with a number. A download gives all of its digits.
function showNumber(cell, value, digits) {
  cell.textContent = fixed(value, digits);
  cell.dataset.numbers = JSON.stringify([value ?? null]);
  return cell;
}

const numberCell = (value, digits) => showNumber(element("td", { class: "number" }), value, digits);

// A prompt as coloured tokens, with `sign` before each stretch of the `marked` positions.
// `short` leaves the stream to the colour and the italics. With no `separator`, it is running text.
function tokenChips(tokens, marked, { short = false, sign = "★", separator = " " } = {}) {
  return tokens.flatMap((token, position) => {
    const stream = token === "<IMG>" ? "env" : /:<(ENV|LAN)>$/.exec(token)?.[1].toLowerCase() ?? "";
    const text = (short ? token.replace(/:<(ENV|LAN)>$/, "") : token).replaceAll("\n", "↵");
    const ground = marked.includes(position);
    const attributes = { class: `token ${stream} ${ground ? "ground" : ""} ${separator ? "" : "running"}`, title: token };
    const signed = ground && !marked.includes(position - 1) ? text.replace(/^\s*/, `$&${sign}`) : text;
    return [element("span", attributes, signed), separator];
  });
}

// Alt and an arrow goes Back, and Ctrl and an arrow belongs to the system.
const isPlainKey = (event) => !(event.altKey || event.ctrlKey || event.metaKey);

// A page that was sent on without the folders beside it says so, and shows nothing from them.
function leaveOut(node) {
  node.remove();
  document.getElementById("sent-alone").hidden = false;
}

addEventListener("error", ({ target }) => target instanceof HTMLImageElement && leaveOut(target), true);
for (const image of [...document.images]) if (image.complete && !image.naturalWidth) leaveOut(image);
if (document.getElementById("private") && !window.PRIVATE) leaveOut(document.getElementById("private"));
