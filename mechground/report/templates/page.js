// One slider, and with several runs one menu, drive everything else.

const slider = document.getElementById("checkpoint");
const articles = [...document.querySelectorAll("article")];
const listeners = []; // per run: functions that take a step
let current = 0;

function startRun(article, run) {
  addFigures(article, run.figures);
  const widgets = [...article.querySelectorAll("[data-widget]")].map((root) =>
    WIDGETS[root.dataset.widget](root, run.widgets[root.dataset.widget], run.steps));
  return [...widgets, (step) => showStepInCharts(article, step)];
}

function showStep() {
  const run = DATA.runs[current];
  const step = run.steps[slider.value];
  for (const node of document.querySelectorAll("[data-step]")) node.textContent = step.toLocaleString("en");
  slider.setAttribute("aria-valuetext", `step ${step}`);
  document.getElementById("readout").textContent = run.readout[step] ?? "";
  for (const listener of listeners[current]) listener(step);
}

function showRun(index) {
  current = index;
  articles.forEach((article, i) => (article.hidden = i !== index));
  listeners[index] ??= startRun(articles[index], DATA.runs[index]);
  slider.max = DATA.runs[index].steps.length - 1;
  slider.value = slider.max;
  document.getElementById("time").hidden = slider.disabled = slider.max === "0";
  document.getElementById("controls").hidden = slider.disabled && articles.length === 1;
  showStep();
}

const comparison = document.getElementById("comparison");
if (comparison) addFigures(comparison, DATA.comparison);
document.getElementById("run")?.addEventListener("change", (event) => showRun(event.target.selectedIndex));
slider.addEventListener("input", showStep);
showRun(0);
