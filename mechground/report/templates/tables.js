// Rows of cells as CSV and as LaTeX.

const NUMERAL = /^[−-]?\d[\d,]*(\.\d+)?$/;
const LATEX = {
  "\\": "\\textbackslash{}", "~": "\\textasciitilde{}", "^": "\\textasciicircum{}", "<": "\\textless{}",
  ">": "\\textgreater{}", "|": "\\textbar{}", "[": "{[}", "*": "{*}", "−": "$-$", "–": "--", "²": "$^2$",
  "ρ": "$\\rho$", "→": "$\\to$", "★": "$\\star$", "◇": "$\\diamond$", "×": "$\\times$", "↵": "$\\hookleftarrow$",
  "·": "$\\cdot$", "“": "``", "”": "''",
};

function csvCell(cell) {
  if (typeof cell !== "string") return cell ?? "";
  if (NUMERAL.test(cell)) return cell.replace("−", "-").replaceAll(",", "");
  // A leading apostrophe stops a spreadsheet from running text such as =1+1.
  const inert = cell.replace(/^(?='*[=+\-@\t\r])/, "'");
  return /[",\n\r]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

function asCsv(rows, synthetic) {
  const marked = rows.map((row, n) => (synthetic ? [...row, n ? "synthetic" : "data"] : row));
  return marked.map((row) => `${row.map(csvCell).join(",")}\n`).join("");
}

function asLatex(rows, synthetic) {
  const escaped = (cell) => [...cell].map((c) => LATEX[c] ?? ("#$%&_{}".includes(c) ? `\\${c}` : c)).join("");
  const [header, ...body] = rows.map((row) => `${row.map(escaped).join(" & ")} \\\\`);
  const sides = rows[0].map((_, n) => (rows.slice(1).every((row) => NUMERAL.test(row[n]) || row[n] === "–") ? "r" : "l"));
  const label = synthetic ? [`\\multicolumn{${sides.length}}{l}{Synthetic data} \\\\`] : [];
  return [`\\begin{tabular}{${sides.join("")}}`, "\\hline", header, "\\hline", ...body, "\\hline", ...label, "\\end{tabular}\n"].join("\n");
}

function rowsOf(table) {
  return [...table.rows].filter((row) => row.parentElement !== table.tFoot)
    .map((row) => [...row.cells].map((cell) => cell.textContent.replace(/\s+/g, " ").trim()));
}
