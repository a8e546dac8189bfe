// The word table, and the learning curve and prompts of the word that is chosen in it.

const WORD_COLUMNS = [
  { key: "word", title: "Word", text: true },
  { key: "category", title: "Category", text: true },
  { key: "gain", title: "Gain (bits)" },
  { key: "match", title: "Match (bits)" },
  { key: "mismatch", title: "Mismatch (bits)" },
  { key: "cooccurrence", title: "Shared windows", digits: 0 },
];

function wordCurve(word, steps, axis) {
  const names = ["match", "mismatch"];
  const values = names.flatMap((series) => steps.map((step, i) => ({ step, series, bits: word[series][i] })));
  const x = { field: "step", type: "quantitative", title: axis, scale: { nice: false } };
  const y = { field: "bits", type: "quantitative", title: "Surprisal (bits)", scale: { zero: false } };
  const legend = { symbolType: "stroke", symbolSize: 700, clipHeight: 13 };
  const series = (range) => ({ field: "series", title: null, scale: { domain: names, range }, legend });
  const tooltip = [{ field: "step" }, { field: "series" }, { field: "bits", type: "quantitative", format: ".2f" }];
  return {
    description: `Learning “${word.word}”`,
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

WIDGETS.words = (root, words, steps, axis) => {
  const columns = WORD_COLUMNS.filter(({ key }) => words.some((word) => word[key] !== null && word[key] !== ""));
  const [search, sort, choice] = ["search", "sort", "word"].map((name) => root.querySelector(`[name=${name}]`));
  const [header, body] = [root.querySelector(".tall thead tr"), root.querySelector(".tall tbody")];
  let at = steps.length - 1;
  const best = words.reduce((most, word) => (word.gain[at] > most.gain[at] ? word : most));
  const valueOf = (word, key) => (Array.isArray(word[key]) ? word[key][at] : word[key]);
  const orderNow = () => ({ key: sort.value.replace(/^-/, ""), sign: sort.value.startsWith("-") ? -1 : 1 });
  let chosen;

  const lines = new Map(words.map((word) => {
    const button = element("button", { type: "button" }, word.word);
    button.addEventListener("click", () => setControl(choice, word.word));
    const cells = columns.slice(1).map(({ text }) => element("td", { class: text ? "" : "number" }));
    return [word, element("tr", {}, element("td", {}, button), ...cells)];
  }));

  function fillTable() {
    const [query, order] = [search.value.trim().toLowerCase(), orderNow()];
    const found = words.filter((word) => `${word.word} ${word.category ?? ""}`.toLowerCase().includes(query));
    found.sort((a, b) => {
      const [x, y] = [valueOf(a, order.key), valueOf(b, order.key)];
      return order.sign * (typeof x === "string" ? x.localeCompare(y) : x - y);
    });
    const stop = found.includes(chosen) ? chosen : found[0]; // the table is one stop for the Tab key
    for (const word of found) {
      const line = lines.get(word);
      columns.slice(1).forEach(({ key, text, digits }, n) =>
        (text ? (line.cells[n + 1].textContent = word[key]) : showNumber(line.cells[n + 1], valueOf(word, key), digits)));
      line.className = word === chosen ? "chosen" : "";
      line.querySelector("button").tabIndex = word === stop ? 0 : -1;
    }
    const focused = body.contains(document.activeElement) && document.activeElement;
    body.replaceChildren(...found.map((word) => lines.get(word)));
    if (focused) focused.focus();
    root.querySelector(".shown").textContent = `${found.length} of ${words.length} words`;
    columns.forEach(({ key }, i) => header.children[i].setAttribute(
      "aria-sort", key !== order.key ? "none" : order.sign > 0 ? "ascending" : "descending"));
  }

  function fillPrompts() {
    const rows = chosen.prompts.map(({ tokens, marked, separator, gain }) => element("tr", {},
      element("td", { "data-text": tokens.join(separator) }, ...tokenChips(tokens, marked, { short: true, separator })),
      numberCell(gain[at])));
    const more = chosen.promptCount - rows.length;
    root.querySelector(".prompts tbody").replaceChildren(...rows);
    root.querySelector(".prompts tfoot").replaceChildren(
      ...(more ? [element("tr", {}, element("td", { colspan: 2 }, `and ${more} more`))] : []));
  }

  function show() {
    const word = words.find((each) => each.word === choice.value) ?? best;
    if (word !== chosen && steps.length > 1) setChart(root.querySelector(".chart"), wordCurve(word, steps, axis));
    chosen = word;
    root.querySelector(".chosen-word").dataset.about = word.word;
    root.querySelector(".word-name").textContent = `${steps.length > 1 ? "Learning " : ""}“${word.word}”`;
    fillTable();
    fillPrompts();
  }

  for (const { key, title, text } of columns) {
    const button = element("button", { type: "button" }, title);
    button.addEventListener("click", () => {
      const falling = key === orderNow().key ? orderNow().sign > 0 : !text;
      setControl(sort, `${falling ? "-" : ""}${key}`);
    });
    header.append(element("th", { scope: "col", class: text ? "" : "number" }, button));
  }
  body.addEventListener("keydown", (event) => {
    const side = { ArrowUp: "previousElementSibling", ArrowDown: "nextElementSibling" }[event.key];
    const next = event.target.closest("tr")[side]?.querySelector("button");
    if (!next || !isPlainKey(event)) return;
    event.preventDefault();
    next.focus();
    next.click();
  });
  search.addEventListener("input", show);
  for (const hidden of [sort, choice]) hidden.addEventListener("change", show);

  return (step) => {
    at = steps.indexOf(step);
    show();
  };
};
