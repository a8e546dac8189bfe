// One slider, and with several runs one menu, drive everything else.

const slider = document.getElementById("checkpoint");
const chosenStep = bar.querySelector("[name=step]"); // empty for the last
const menu = document.getElementById("run");
const articles = [...document.querySelectorAll("article")];
const listeners = []; // per run: functions that take a step
let current = 0;

function startRun(article, run) {
  addFigures(article, run.figures);
  const widgets = [...article.querySelectorAll("[data-widget]")].map((root) =>
    WIDGETS[root.dataset.widget](root, run.widgets[root.dataset.widget], run.steps, run.unit?.axis));
  return [...widgets, (step) => showStepInCharts(article, step)];
}

function showStep() {
  const run = DATA.runs[current];
  const step = run.steps[slider.value];
  const spelled = run.unit?.phrase.replace("{}", step.toLocaleString("en")) ?? "";
  for (const node of document.querySelectorAll("span[data-step]")) node.textContent = spelled;
  if (run.timed) Object.assign(articles[current].dataset, { step, spelled });
  slider.setAttribute("aria-valuetext", spelled);
  document.getElementById("readout").textContent = run.readout[step] ?? "";
  for (const listener of listeners[current]) listener(step);
}

function showRun() {
  current = menu?.selectedIndex ?? 0;
  const [article, run] = [articles[current], DATA.runs[current]];
  for (const each of articles) each.hidden = each !== article;
  listeners[current] ??= startRun(article, run);
  restoreControls(article);
  const place = run.steps.findIndex((step) => String(step) === chosenStep.value);
  slider.max = run.steps.length - 1;
  slider.value = place < 0 ? slider.max : place;
  document.getElementById("time").hidden = slider.disabled = run.steps.length === 1;
  bar.hidden = slider.disabled && !menu;
  showStep();
}

function chooseStep() {
  setControl(chosenStep, DATA.runs[current].steps[slider.value]);
  showStep();
}

slider.addEventListener("input", chooseStep);
addEventListener("keydown", ({ key, target, metaKey }) => {
  if (!["[", "]"].includes(key) || metaKey || slider.disabled || target.matches("input[type=search]")) return;
  slider.value = Number(slider.value) + (key === "]" ? 1 : -1);
  chooseStep();
});
menu?.addEventListener("change", showRun);

const comparison = document.getElementById("comparison");
if (comparison) addFigures(comparison, DATA.comparison);
followAddress(() => {
  restoreControls(bar);
  showRun();
});
