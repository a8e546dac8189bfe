// Each picture with the saliency of all heads or of one laid over it, and its object's boxes.

const OVERLAY = { shade: "#081428", box: "#ffa600", savedSide: 1024 };

// A spotlight: the less saliency a patch has, the darker it is drawn. So is all that was cropped.
function shadesOf(entry, shares, most) {
  const outline = ([left, top, right, bottom]) => `M${left} ${top}H${right}V${bottom}H${left}Z`;
  const shade = (path, light) => ({ path, opacity: 0.8 * (1 - Math.sqrt(light)) });
  const seen = [...entry.cells[0].slice(0, 2), ...entry.cells.at(-1).slice(2)];
  return [shade(outline([-9, -9, 9, 9]) + outline(seen), 0), ...shares.map((share, n) => shade(outline(entry.cells[n]), share / most))];
}

function framed(entry, shades) {
  const shape = (tag, attributes, ...children) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(...children);
    return node;
  };
  const paths = shades.map(({ path, opacity }) => shape("path", { d: path, fill: OVERLAY.shade, "fill-opacity": opacity, "fill-rule": "evenodd" }));
  const heat = shape("svg", { class: "heat", viewBox: "0 0 1 1", preserveAspectRatio: "none", "shape-rendering": "crispEdges" }, ...paths);
  const boxes = entry.boxes.map(([left, top, right, bottom]) => element("span", {
    class: "box",
    style: `inset: ${100 * top}% ${100 - 100 * right}% ${100 - 100 * bottom}% ${100 * left}%`,
  }));
  const picture = entry.picture ? [element("img", { src: entry.picture, alt: `${entry.word} in ${entry.name}` })] : [];
  return element("span", { class: "frame", title: entry.name, style: `aspect-ratio: ${entry.aspect}` }, ...picture, heat, ...boxes);
}

// A page on disk cannot read the pixels of a file beside it, so each has a twin that is a script.
async function readablePicture(url) {
  if (!url.startsWith("data:")) {
    const script = element("script", { src: `${url}.js` });
    await new Promise((onload, onerror) => document.head.append(Object.assign(script, { onload, onerror })));
    script.remove();
    url = script.dataset.url;
  }
  const image = Object.assign(new Image(), { src: url });
  await image.decode();
  return image;
}

async function overlayAsPng(entry, shades) {
  const [width, height] = [Math.min(1, entry.aspect), Math.min(1, 1 / entry.aspect)].map((share) => Math.round(OVERLAY.savedSide * share));
  const canvas = element("canvas", { width, height });
  const pen = canvas.getContext("2d");
  if (entry.picture) pen.drawImage(await readablePicture(entry.picture), 0, 0, width, height);
  Object.assign(pen, { fillStyle: OVERLAY.shade, strokeStyle: OVERLAY.box, lineWidth: 4 });
  pen.scale(width, height);
  for (const { path, opacity } of shades) Object.assign(pen, { globalAlpha: opacity }).fill(new Path2D(path), "evenodd");
  Object.assign(pen, { globalAlpha: 1 }).resetTransform();
  for (const [left, top, right, bottom] of entry.boxes) pen.strokeRect(left * width, top * height, (right - left) * width, (bottom - top) * height);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

WIDGETS.gallery = (root, entries) => {
  const percent = (share) => `${Math.round(100 * share)}%`;
  const [choice, dialog] = [root.querySelector("[name=overlay]"), root.querySelector("dialog")];
  const names = Object.values(entries[0].overlays).reverse().flatMap(Object.keys);
  choice.append(...[...new Set(names)].map((name) => element("option", {}, name)));
  let step, enlarged;

  function overlayOf(entry) {
    const { shares, inside } = entry.overlays[step]?.[choice.value] ?? { shares: [] };
    const most = Math.max(...Object.values(entry.overlays).map((each) => Math.max(...(each[choice.value]?.shares ?? []))), 1e-9);
    const found = inside === null ? "" : `${percent(inside)} in ${percent(entry.area)} of the area`;
    return { shades: shadesOf(entry, shares, most), caption: shares.length ? found : "not a leading head at this step" };
  }

  function enlarge(entry) {
    const [{ shades, caption }, { word, mismatch }] = [overlayOf(entry), entry];
    const side = (title, hint, ...pictures) => element("div", {}, element("h3", {}, title), ...pictures, element("p", { class: "hint" }, hint));
    const other = mismatch?.picture ? [element("img", { src: mismatch.picture, alt: mismatch.name })] : [];
    dialog.querySelector(".sides").replaceChildren(
      side(`The match for “${word}”, with the saliency of ${choice.value}`, [entry.name, caption].filter(Boolean).join(": "), framed(entry, shades)),
      ...(mismatch ? [side("One of its mismatches", mismatch.name, ...other)] : []));
    dialog.dataset.about = `${word}_${choice.value}`;
    enlarged = entry;
    if (!dialog.open) dialog.showModal();
  }

  const tiles = entries.map((entry) => {
    const button = element("button", { type: "button", "aria-label": `Enlarge “${entry.word}”` });
    const caption = element("span", { class: "hint" });
    button.addEventListener("click", () => enlarge(entry));
    root.querySelector(".gallery").append(element("div", {}, button, element("strong", {}, entry.word), caption));
    return { entry, button, caption };
  });

  function draw() {
    for (const { entry, button, caption } of tiles) {
      const overlay = overlayOf(entry);
      button.replaceChildren(framed(entry, overlay.shades));
      caption.textContent = overlay.caption;
    }
    if (dialog.open) enlarge(enlarged);
  }

  choice.addEventListener("change", draw);
  dialog.querySelector(".save").addEventListener("click", async () => {
    const picture = await overlayAsPng(enlarged, overlayOf(enlarged).shades).catch(() => null);
    dialog.querySelector("[role=status]").textContent = picture ? "" : "The folder pictures/ must lie beside this page.";
    if (picture) save(`${describe(dialog).stem}.png`, picture);
  });

  return (chosen) => {
    step = chosen;
    draw();
  };
};
