// A page with no controls: DATA holds each figure's chart.

addFigures(document, DATA);
