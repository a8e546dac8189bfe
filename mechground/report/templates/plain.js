// A page with no slider: DATA holds each figure's chart.

addFigures(document, DATA);
followAddress(() => {
  restoreControls(document);
  drawCharts();
});
