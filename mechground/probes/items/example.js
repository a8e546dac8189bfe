// One real item on the first screen: a scene with each of its questions, or else a match and a mismatch.

WIDGETS.example = (root, { byStep }) => (step) => {
  const example = byStep[step];
  root.hidden = !example;
  if (!example) return;
  const { title, prompts, sceneLength, overall } = example;
  const about = sceneLength ? `from the test “${title}”` : `for ${title}`;
  const star = prompts[0].marked.length ? ", and ★ marks a referent" : "";
  root.querySelector(".example").replaceChildren(element("div", { class: "item" },
    element("h3", {}, "One real item ", element("span", { class: "hint" }, about)),
    ...(sceneLength ? promptText(prompts[0], 0, sceneLength) : []),
    ...prompts.map((prompt) => promptPart(prompt, sceneLength)),
    element("p", { class: "hint" }, `This item was drawn at random${star}. ${overall}`)));
};
