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

// Black text can be read on the whole scale.
const shadeOf = (share) => `rgb(${share < 0 ? "230 115 30" : "40 140 205"} / ${Math.abs(share)})`;

WIDGETS.explorer = (root, data) => {
  const choice = (name) => root.querySelector(`[name=${name}]`);
  const grid = root.querySelector(".grid");
  const names = [...Array(data.layers * data.heads).keys()].map((n) => `L${Math.floor(n / data.heads)}H${n % data.heads}`);
  const first = data.first[0] * data.heads + data.first[1];
  const chosen = () => (names.includes(choice("head").value) ? names.indexOf(choice("head").value) : first);
  const buttons = [];
  let step;

  function paintGrid() {
    const scores = data.scores[choice("score").value];
    const every = Object.values(scores).flat();
    const reach = every.reduce((most, value) => Math.max(most, Math.abs(value)), 1e-9);
    const least = every.some((value) => value < 0) ? -1 : 0;
    root.querySelector(".least").textContent = fixed(least * reach);
    root.querySelector(".most").textContent = fixed(reach);
    root.querySelector(".ramp").style.background = `linear-gradient(90deg, ${[...new Set([least, 0, 1])].map(shadeOf)})`;
    grid.dataset.stem = `heads_${choice("score").value}`;
    const index = chosen();
    buttons.forEach((button, n) => {
      const [value, sink] = [scores[step]?.[n], data.sinks[step]?.[n]];
      button.style.background = shadeOf((value ?? 0) / reach);
      button.textContent = fixed(value);
      button.classList.toggle("sink", Boolean(sink));
      button.tabIndex = n === index ? 0 : -1;
      button.setAttribute("aria-pressed", n === index);
      button.setAttribute("aria-label", `${names[n]}${sink ? ", an attention sink" : ""}: ${fixed(value)}`);
    });
  }

  function showPredictions(example) {
    const sides = ["match", "mismatch"].map((side) => example?.predictions[`${step}/${side}`] ?? []);
    const cells = ([token, odds]) => [
      element("td", {}, ...tokenChips([token], [])),
      element("td", { class: "number" }, fixed(100 * odds, 1)),
    ];
    root.querySelector(".predictions tbody")?.replaceChildren(
      ...sides[0].map((_, n) => element("tr", {}, ...sides.flatMap((side) => cells(side[n])))));
  }

  function showRaised(name) {
    if (!choice("referent")) return;
    const raised = Object.values(data.raised)[choice("referent").selectedIndex][`${step}/${name}`] ?? [];
    root.querySelector(".not-leading").hidden = raised.length > 0;
    root.querySelector(".raised tbody").replaceChildren(...raised.map(([token, bits]) => element("tr", {},
      element("td", {}, ...tokenChips([token], [])), element("td", { class: "number" }, fixed(bits)))));
  }

  function showHead() {
    const [example, index] = [data.examples[choice("example").selectedIndex], chosen()];
    const [condition, kind] = [choice("condition").value, choice("kind").value];
    const packed = example?.matrices[`${step}/${condition}/${kind}`];
    const view = root.querySelector(".head-view");
    root.querySelector(".head-name").textContent = `${names[index]}${data.sinks[step]?.[index] ? ", an attention sink" : ""}`;
    showPredictions(example);
    showRaised(names[index]);
    if (example) {
      const { tokens, marked } = example.prompts[condition];
      const sign = condition === "match" ? "★" : "◇";
      const target = element("span", { class: "token lan" }, `${example.target}?`);
      root.querySelector(".prompt").replaceChildren(...tokenChips(tokens, marked, { sign }), "→ ", target);
      if (packed) return drawHead(view, packed, tokens.map((token, n) => (marked.includes(n) ? `${sign} ${token}` : token)));
    }
    view.replaceChildren(`To keep the page small, ${example ? "only the last step has this view" : "this view is left out"}.`);
  }

  function drawHead(view, packed, tokens) {
    const { scale, matrix } = unpack(packed, names.length, chosen(), tokens.length);
    root.querySelector(".reach").textContent = `Full colour is ${scale.toPrecision(3)}${matrix.flat().some((v) => v < 0) ? "; orange is negative" : ""}.`;
    const id = `head-view-${headViews++}`;
    const drawing = element("div", { id, "aria-hidden": true });
    view.replaceChildren(element("div", { role: "img", "aria-label": `What ${names[chosen()]} reads` }, drawing));
    CircuitsVis.render(id, CircuitsVis.AttentionPattern, {
      attention: matrix,
      tokens,
      maxValue: scale,
      minValue: -scale,
      positiveColor: DATA.colours[0],
      negativeColor: DATA.colours[1],
    });
  }

  const columns = [...Array(data.heads).keys()];
  grid.append(element("tr", {}, element("td"), ...columns.map((h) => element("th", { scope: "col" }, `H${h}`))));
  for (let layer = 0; layer < data.layers; layer++) {
    const cells = columns.map((head) => {
      const button = element("button", { type: "button", "data-head": names[buttons.length] });
      button.addEventListener("click", () => setControl(choice("head"), names[layer * data.heads + head]));
      buttons.push(button);
      return element("td", {}, button);
    });
    grid.append(element("tr", {}, element("th", { scope: "row" }, `L${layer}`), ...cells));
  }
  grid.style.minWidth = `${2 + 2 * data.heads}rem`;
  grid.style.setProperty("--cell", `${Math.min(4.5, Math.max(1.5, 20 / data.layers))}rem`);
  if (data.heads > 6) grid.style.setProperty("--digits", ".7rem");
  grid.addEventListener("keydown", (event) => {
    const next = buttons[chosen() + { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -data.heads, ArrowDown: data.heads }[event.key]];
    if (!next) return;
    event.preventDefault();
    next.click();
    next.focus();
  });
  choice("example").append(...data.examples.map((example) => element("option", {}, example.word)));
  choice("referent")?.append(...Object.keys(data.raised).map((word) => element("option", {}, word)));
  root.addEventListener("change", () => {
    paintGrid();
    showHead();
  });

  let timer;
  return (newStep) => {
    step = newStep;
    paintGrid();
    // A circuitsvis view cannot be updated, only replaced, so wait for the slider to rest.
    clearTimeout(timer);
    timer = setTimeout(showHead, 120);
  };
};
