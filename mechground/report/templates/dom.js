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

// A prompt as coloured tokens, with `sign` before each stretch of the `marked` positions.
// `short` leaves the stream to the colour and the italics.
function tokenChips(tokens, marked, { short = false, sign = "★" } = {}) {
  return tokens.flatMap((token, position) => {
    const stream = token === "<IMG>" ? "env" : /:<(ENV|LAN)>$/.exec(token)?.[1].toLowerCase() ?? "";
    const text = (short ? token.replace(/:<(ENV|LAN)>$/, "") : token).replaceAll("\n", "↵");
    const ground = marked.includes(position);
    const attributes = { class: `token ${stream} ${ground ? "ground" : ""}`, title: token };
    return [element("span", attributes, ground && !marked.includes(position - 1) ? sign + text : text), " "];
  });
}

// A page that was sent on without its folder of pictures shows none.
addEventListener("error", ({ target }) => target instanceof HTMLImageElement && target.remove(), true);
for (const image of [...document.images]) if (image.complete && !image.naturalWidth) image.remove();
