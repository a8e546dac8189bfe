// The word table, and the learning curve and prompts of the word that is chosen in it.

const WORD_COLUMNS = [
  { key: "word", title: "Word", text: true },
  { key: "category", title: "Category", text: true },
  { key: "gain", title: "Gain (bits)" },
  { key: "match", title: "Match (bits)" },
  { key: "mismatch", title: "Mismatch (bits)" },
  { key: "cooccurrence", title: "Shared windows", digits: 0 },
];

function wordCurve(word, steps) {
  const names = ["match", "mismatch"];
  const values = names.flatMap((series) => steps.map((step, i) => ({ step, series, bits: word[series][i] })));
  const x = { field: "step", type: "quantitative", title: "Training step", scale: { nice: false } };
  const y = { field: "bits", type: "quantitative", title: "Surprisal (bits)", scale: { zero: false } };
  const series = (range) => ({ field: "series", title: null, scale: { domain: names, range } });
  const tooltip = [{ field: "step" }, { field: "series" }, { field: "bits" }];
  return {
    height: 220,
    autosize: { type: "fit", contains: "padding" },
    config: DATA.config,
    params: [{ name: "checkpoint", value: steps.at(-1) }],
    data: { values },
    encoding: { x, y, color: series(DATA.colours.slice(0, 2)), tooltip },
    layer: [
      { mark: "line", encoding: { strokeDash: series([[1, 0], [6, 3]]) } },
      {
        mark: { type: "circle", opacity: 1 },
        encoding: { size: { condition: { test: "datum.step == checkpoint", value: 110 }, value: 20 } },
      },
    ],
  };
}

WIDGETS.words = (root, words, steps) => {
  const columns = WORD_COLUMNS.filter(({ key }) => words.some((word) => word[key] !== null && word[key] !== ""));
  const search = root.querySelector("input");
  const [header, body] = [root.querySelector(".tall thead tr"), root.querySelector(".tall tbody")];
  let order = { key: "gain", sign: -1 };
  let at = steps.length - 1;
  let chosen = words.reduce((best, word) => (word.gain[at] > best.gain[at] ? word : best));
  const valueOf = (word, key) => (Array.isArray(word[key]) ? word[key][at] : word[key]);

  function row(word) {
    const button = element("button", { type: "button" }, word.word);
    const cells = columns.slice(1).map(({ key, text, digits }) =>
      text ? element("td", {}, word[key]) : element("td", { class: "number" }, fixed(valueOf(word, key), digits)));
    const line = element("tr", { class: word === chosen ? "chosen" : "" }, element("td", {}, button), ...cells);
    button.addEventListener("click", () => {
      body.querySelector(".chosen")?.classList.remove("chosen");
      line.classList.add("chosen");
      choose(word);
    });
    return line;
  }

  function fillTable() {
    const query = search.value.trim().toLowerCase();
    const found = words.filter((word) => `${word.word} ${word.category}`.toLowerCase().includes(query));
    found.sort((a, b) => {
      const [x, y] = [valueOf(a, order.key), valueOf(b, order.key)];
      return order.sign * (typeof x === "string" ? x.localeCompare(y) : x - y);
    });
    body.replaceChildren(...found.map(row));
    root.querySelector(".shown").textContent = `${found.length} of ${words.length} words`;
    columns.forEach(({ key }, i) => header.children[i].setAttribute(
      "aria-sort", key !== order.key ? "none" : order.sign > 0 ? "ascending" : "descending"));
  }

  function fillPrompts() {
    const rows = chosen.prompts.map(({ tokens, marked, gain }) => element("tr", {},
      element("td", {}, ...tokenChips(tokens, marked, { short: true })),
      element("td", { class: "number" }, fixed(gain[at]))));
    const more = chosen.promptCount - rows.length;
    if (more) rows.push(element("tr", {}, element("td", { colspan: 2 }, `and ${more} more`)));
    root.querySelector(".prompts tbody").replaceChildren(...rows);
  }

  function choose(word) {
    chosen = word;
    root.querySelector(".word-name").textContent = `${steps.length > 1 ? "Learning " : ""}“${word.word}”`;
    if (steps.length > 1) setChart(root.querySelector(".chart"), wordCurve(word, steps));
    fillPrompts();
  }

  for (const { key, title, text } of columns) {
    const button = element("button", { type: "button" }, title);
    button.addEventListener("click", () => {
      order = { key, sign: key === order.key ? -order.sign : text ? 1 : -1 };
      fillTable();
    });
    header.append(element("th", { scope: "col", class: text ? "" : "number" }, button));
  }
  search.addEventListener("input", fillTable);
  choose(chosen);

  return (step) => {
    at = steps.indexOf(step);
    fillTable();
    fillPrompts();
  };
};
