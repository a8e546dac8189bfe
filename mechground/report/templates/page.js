// One slider, and with several runs one menu, drive everything else.

const slider = document.getElementById("checkpoint");
const chosenStep = bar.querySelector("[name=step]"); // empty for the last
const menu = document.getElementById("run");
const articles = [...document.querySelectorAll("article")];
const listeners = []; // per run: functions that take a step
let current = 0;

function startRun(article, run) {
  addFigures(article, run.figures);
  for (const [name, data] of Object.entries(window.PRIVATE?.[article.dataset.run] ?? {})) Object.assign(run.widgets[name], data);
  const widgets = [...article.querySelectorAll("[data-widget]")].map((root) =>
    WIDGETS[root.dataset.widget](root, run.widgets[root.dataset.widget], run.steps, run.unit?.axis));
  return [...widgets, (step) => showStepInCharts(article, step)];
}

function showStep() {
  const run = DATA.runs[current];
  const step = run.steps[slider.value];
  const spelled = spell(run, step);
  for (const node of document.querySelectorAll("span[data-step]")) node.textContent = spelled;
  if (run.timed) Object.assign(articles[current].dataset, { step, spelled });
  slider.setAttribute("aria-valuetext", spelled);
  document.getElementById("readout").textContent = run.readout[step] ?? "";
  for (const listener of listeners[current]) listener(step);
}

const spell = (run, step) => run.unit?.phrase.replace("{}", step.toLocaleString("en")) ?? "";

// Of the step that the address asks for. If the run lacks it, the nearest is shown, and the page says so.
function placeOfStep(run) {
  const [asked, last] = [chosenStep.value, run.steps.length - 1];
  const gaps = run.steps.map((step) => Math.abs(step - Number(asked)));
  const place = asked === "" || gaps.some(Number.isNaN) ? last : gaps.indexOf(Math.min(...gaps));
  const isMoved = asked !== "" && gaps[place] !== 0;
  document.getElementById("moved").textContent =
    isMoved ? `There is no checkpoint at “${asked}”, so this is ${spell(run, run.steps[place])}.` : "";
  return place;
}

function showRun() {
  current = menu?.selectedIndex ?? 0;
  const [article, run] = [articles[current], DATA.runs[current]];
  for (const each of articles) each.hidden = each !== article;
  listeners[current] ??= startRun(article, run);
  restoreControls(article);
  const place = placeOfStep(run);
  slider.max = run.steps.length - 1;
  slider.value = place;
  document.getElementById("time").hidden = slider.disabled = run.steps.length === 1;
  bar.hidden = slider.disabled && !menu;
  showStep();
}

function chooseStep() {
  document.getElementById("moved").textContent = "";
  setControl(chosenStep, DATA.runs[current].steps[slider.value]);
  showStep();
}

slider.addEventListener("input", chooseStep);
addEventListener("keydown", ({ key, target, metaKey }) => {
  if (!["[", "]"].includes(key) || metaKey || slider.disabled || target.matches("input[type=search]")) return;
  slider.value = Number(slider.value) + (key === "]" ? 1 : -1);
  chooseStep();
});
// The other run opens at the same place in the same section.
menu?.addEventListener("change", () => {
  const section = sectionInView();
  const [name, top] = [section?.id.replace(/-\d+$/, ""), section?.getBoundingClientRect().top];
  showRun();
  if (!section?.closest("article")) return;
  const twin = document.getElementById(`${name}-${current}`);
  if (twin) scrollBy(0, twin.getBoundingClientRect().top - top);
  else articles[current].scrollIntoView();
});

const comparison = document.getElementById("comparison");
if (comparison) addFigures(comparison, DATA.comparison);
followAddress(() => {
  restoreControls(bar);
  showRun();
});
