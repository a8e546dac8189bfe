// The layer-by-head grid, and the circuitsvis view of the head that is chosen in it.

let headViews = 0;

// One head's matrix, from the scales and lower triangles that explorer.py packs.
function unpack(packed, heads, index, size) {
  const bytes = new DataView(Uint8Array.from(atob(packed), (c) => c.charCodeAt(0)).buffer);
  const scale = bytes.getFloat32(4 * index, true);
  const start = 4 * heads + index * size * (size + 1);
  const entry = (i, j) => (bytes.getInt16(start + i * (i + 1) + 2 * j, true) / 32767) * scale;
  const positions = [...Array(size).keys()];
  return { scale, matrix: positions.map((i) => positions.map((j) => (j <= i ? entry(i, j) : 0))) };
}

WIDGETS.explorer = (root, data) => {
  const choice = (name) => root.querySelector(`[name=${name}]`);
  const grid = root.querySelector(".grid");
  const buttons = [];
  let chosen = data.first[0] * data.heads + data.first[1];
  let step;
  const nameOf = (index) => `${Math.floor(index / data.heads)}.${index % data.heads}`;

  function paintGrid() {
    const scores = data.scores[choice("score").value];
    const reach = Object.values(scores).flat().reduce((most, v) => Math.max(most, Math.abs(v)), 1e-9);
    buttons.forEach((button, index) => {
      const value = scores[step]?.[index];
      const strength = Math.abs(value ?? 0) / reach;
      button.style.background = `rgb(${value < 0 ? "213 94 0" : "0 100 165"} / ${strength})`;
      button.style.color = strength > 0.7 ? "white" : "black";
      button.textContent = fixed(value);
      const sink = data.sinks[step]?.[index];
      button.classList.toggle("sink", Boolean(sink));
      button.tabIndex = index === chosen ? 0 : -1;
      button.setAttribute("aria-pressed", index === chosen);
      button.setAttribute("aria-label", `Head ${nameOf(index)}${sink ? ", an attention sink" : ""}: ${fixed(value)}`);
    });
  }

  function showHead() {
    const example = data.examples[choice("example").selectedIndex];
    const [condition, kind] = [choice("condition").value, choice("kind").value];
    const packed = example?.matrices[`${step}/${condition}/${kind}`];
    const view = root.querySelector(".head-view");
    root.querySelector(".head-name").textContent = `Head ${nameOf(chosen)}${data.sinks[step]?.[chosen] ? ", an attention sink" : ""}`;
    if (!packed) {
      return view.replaceChildren(`To keep the page small, ${example ? "only the last step has this view" : "this view is left out"}.`);
    }
    const { tokens, marked } = example.prompts[condition];
    const star = condition === "match" ? "★" : "☆";
    const target = element("span", { class: "token lan" }, `${example.target}?`);
    root.querySelector(".prompt").replaceChildren(...tokenChips(tokens, marked, { star }), "→ ", target);
    const { scale, matrix } = unpack(packed, buttons.length, chosen, tokens.length);
    root.querySelector(".reach").textContent = `Full colour is ${scale.toPrecision(3)}; orange is negative.`;
    const id = `head-view-${headViews++}`;
    view.replaceChildren(element("div", { id }));
    CircuitsVis.render(id, CircuitsVis.AttentionPattern, {
      attention: matrix,
      tokens: tokens.map((token, position) => (marked.includes(position) ? `${star} ${token}` : token)),
      maxValue: scale,
      minValue: -scale,
      positiveColor: DATA.colours[0],
      negativeColor: DATA.colours[1],
    });
  }

  function choose(index) {
    chosen = index;
    paintGrid();
    showHead();
  }

  const columns = [...Array(data.heads).keys()];
  grid.append(element("tr", {}, element("td"), ...columns.map((h) => element("th", { scope: "col" }, `H${h}`))));
  for (let layer = 0; layer < data.layers; layer++) {
    const cells = columns.map((head) => {
      const button = element("button", { type: "button", "data-head": `${layer}.${head}` });
      button.addEventListener("click", () => choose(layer * data.heads + head));
      buttons.push(button);
      return element("td", {}, button);
    });
    grid.append(element("tr", {}, element("th", { scope: "row" }, `L${layer}`), ...cells));
  }
  grid.style.minWidth = `${2 + 2.1 * data.heads}rem`;
  grid.style.setProperty("--cell", `${Math.min(4.5, Math.max(1.25, 20 / data.layers))}rem`);
  if (data.heads > 6) grid.style.setProperty("--digits", ".7rem");
  grid.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -data.heads, ArrowDown: data.heads }[event.key];
    if (!buttons[chosen + move]) return;
    event.preventDefault();
    choose(chosen + move);
    buttons[chosen].focus();
  });
  choice("example").append(...data.examples.map((example) => element("option", {}, example.word)));
  root.addEventListener("change", () => choose(chosen));

  let timer;
  return (newStep) => {
    step = newStep;
    paintGrid();
    // A circuitsvis view cannot be updated, only replaced, so wait for the slider to rest.
    clearTimeout(timer);
    timer = setTimeout(showHead, 120);
  };
};
