// Small helpers. Text only ever enters the page as text nodes, never as HTML.

const DATA = JSON.parse(document.getElementById("data").textContent);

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

// A prompt as coloured tokens. `short` leaves the stream to the colour and the italics.
function tokenChips(tokens, ground, short = false) {
  return tokens.flatMap((token, position) => {
    const stream = token === "<IMG>" ? "env" : /:<(ENV|LAN)>$/.exec(token)?.[1].toLowerCase() ?? "";
    const text = short ? token.replace(/:<(ENV|LAN)>$/, "") : token;
    const marked = position === ground;
    const attributes = { class: `token ${stream} ${marked ? "ground" : ""}`, title: token };
    return [element("span", attributes, marked ? `★${text}` : text), " "];
  });
}
