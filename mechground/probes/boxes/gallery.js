// Each picture with its saliency laid over it, and its object's boxes.

WIDGETS.gallery = (root, entries) => {
  const percent = (share) => `${Math.round(100 * share)}%`;
  const tiles = entries.map((entry) => {
    const heat = element("div", { class: "heat" });
    const boxes = entry.boxes.map(([left, top, right, bottom]) => element("div", {
      class: "box",
      style: `inset: ${100 * top}% ${100 - 100 * right}% ${100 - 100 * bottom}% ${100 * left}%`,
    }));
    const picture = entry.picture ? [element("img", { src: entry.picture, alt: `${entry.word} in ${entry.name}` })] : [];
    const caption = element("span", { class: "hint" });
    const frame = element("div", { class: "frame", title: entry.name }, ...picture, heat, ...boxes);
    root.querySelector(".gallery").append(element("div", {}, frame, element("strong", {}, entry.word), " ", caption));
    return { entry, heat, caption };
  });

  return (step) => {
    for (const { entry, heat, caption } of tiles) {
      const shares = entry.shares[step] ?? [];
      const most = Math.max(...shares, 1e-9);
      heat.style.gridTemplateColumns = `repeat(${Math.sqrt(shares.length)}, 1fr)`;
      // A spotlight: the less saliency a patch has, the darker it is drawn.
      heat.replaceChildren(...shares.map((share) =>
        element("div", { style: `background: rgb(8 20 40 / ${0.82 * (1 - share / most)})` })));
      caption.textContent = entry.area === null ? "" : `${percent(entry.inside[step])} in ${percent(entry.area)} of the area`;
    }
  };
};
