// Charts are drawn one at a time, those in view first, so that the page responds from the start.

const charts = new Map(); // container -> { spec, view, step, wanted, width, visible }
let drawing = false;

const watcher = new IntersectionObserver((entries) => {
  for (const entry of entries) charts.get(entry.target).visible = entry.isIntersecting;
}, { rootMargin: "200px" });

function setChart(container, spec) {
  const old = charts.get(container);
  old?.view?.finalize();
  charts.set(container, { spec, wanted: old?.wanted, visible: old?.visible });
  watcher.observe(container);
  drawCharts();
}

function addFigures(root, specs) {
  for (const figure of root.querySelectorAll("figure")) {
    setChart(figure.querySelector(".chart"), specs[figure.dataset.figure]);
  }
}

function showStepInCharts(root, step) {
  for (const [container, chart] of charts) if (root.contains(container)) chart.wanted = step;
  drawCharts();
}

async function draw(container, chart) {
  const step = (chart.step = chart.wanted);
  chart.width = container.clientWidth;
  if (!chart.view) {
    const options = { renderer: "svg", actions: false, mode: "vega-lite", defaultStyle: false };
    chart.view = (await vegaEmbed(container, { ...chart.spec, width: chart.width }, options)).view;
  }
  if (step !== undefined) chart.view.signal("checkpoint", step);
  await chart.view.width(chart.width).runAsync();
}

async function drawCharts() {
  if (drawing) return;
  drawing = true;
  document.body.dataset.charts = "drawing";
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve));
    const stale = [...charts].filter(([container, chart]) =>
      container.clientWidth && (chart.width !== container.clientWidth || chart.step !== chart.wanted));
    if (!stale.length) break;
    await draw(...(stale.find(([, chart]) => chart.visible) ?? stale[0])).catch(console.error);
  }
  drawing = false;
  document.body.dataset.charts = "drawn";
}

addEventListener("resize", drawCharts);
