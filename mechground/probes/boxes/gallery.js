// Each picture with the saliency of all heads or of one laid over it, and its object's boxes.

WIDGETS.gallery = (root, entries) => {
  const percent = (share) => `${Math.round(100 * share)}%`;
  const shape = (tag, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  };
  // A spotlight: the less saliency a patch has, the darker it is drawn.
  const shade = (d, light) => shape("path", { d, fill: "#081428", "fill-opacity": 0.8 * (1 - Math.sqrt(light)), "fill-rule": "evenodd" });
  const outline = ([left, top, right, bottom]) => `M${left} ${top}H${right}V${bottom}H${left}Z`;

  const tiles = entries.map((entry) => {
    const heat = shape("svg", { class: "heat", viewBox: "0 0 1 1", preserveAspectRatio: "none", "shape-rendering": "crispEdges" });
    const boxes = entry.boxes.map(([left, top, right, bottom]) => element("div", {
      class: "box",
      style: `inset: ${100 * top}% ${100 - 100 * right}% ${100 - 100 * bottom}% ${100 * left}%`,
    }));
    const picture = entry.picture ? [element("img", { src: entry.picture, alt: `${entry.word} in ${entry.name}` })] : [];
    const caption = element("span", { class: "hint" });
    const frame = element("div", { class: "frame", title: entry.name, style: `aspect-ratio: ${entry.aspect}` }, ...picture, heat, ...boxes);
    root.querySelector(".gallery").append(element("div", {}, frame, element("strong", {}, entry.word), caption));
    return { entry, heat, caption };
  });

  const choice = root.querySelector("[name=overlay]");
  const names = Object.values(entries[0].overlays).reverse().flatMap(Object.keys);
  choice.append(...[...new Set(names)].map((name) => element("option", {}, name)));
  let step;
  const draw = () => {
    for (const { entry, heat, caption } of tiles) {
      const { shares, inside } = entry.overlays[step]?.[choice.value] ?? { shares: [] };
      const most = Math.max(...Object.values(entry.overlays).map((each) => Math.max(...(each[choice.value]?.shares ?? []))), 1e-9);
      const seen = [...entry.cells[0].slice(0, 2), ...entry.cells.at(-1).slice(2)];
      const cropped = shade(outline([-9, -9, 9, 9]) + outline(seen), 0);
      heat.replaceChildren(cropped, ...shares.map((share, n) => shade(outline(entry.cells[n]), share / most)));
      const found = inside === null ? "" : `${percent(inside)} in ${percent(entry.area)} of the area`;
      caption.textContent = shares.length ? found : "not a leading head at this step";
    }
  };
  choice.addEventListener("change", draw);

  return (chosen) => {
    step = chosen;
    draw();
  };
};
