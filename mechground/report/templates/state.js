// The address holds the view: each named control that has left its first value is in the query,
// and the section is in the fragment.

const firstValues = new Map();
const nameOfControl = (control) => control.dataset.name ?? control.name;
const flagOf = (control) => (control.matches("details") ? "open" : control.type === "checkbox" ? "checked" : null);
const valueOfControl = (control) => (flagOf(control) ? String(Number(control[flagOf(control)])) : control.value);

function restoreControls(root) {
  const query = new URLSearchParams(location.search);
  for (const control of root.querySelectorAll("input[name], select[name], details[data-name]")) {
    if (!firstValues.has(control)) firstValues.set(control, valueOfControl(control));
    const value = query.get(nameOfControl(control)) ?? firstValues.get(control);
    if (flagOf(control)) control[flagOf(control)] = value === "1";
    else control.value = value;
    if (control.selectedIndex === -1) control.value = firstValues.get(control);
  }
}

// The section that is being read: the one that a control lies in, or else the one under the bars.
function sectionInView(control) {
  const top = parseFloat(getComputedStyle(document.documentElement).scrollPaddingTop);
  const shown = [...document.querySelectorAll("section[id]")].filter((section) => section.offsetParent);
  return control?.closest("section[id]") ?? shown.findLast((section) => section.getBoundingClientRect().top <= top + 1);
}

function replaceAddress(url) {
  // A page that is shown inside another, as in a notebook, has no address to change.
  if (url.href !== location.href && url.protocol !== "about:") history.replaceState(null, "", url);
}

function saveControls({ target }) {
  if (target.matches("details:not([data-name])")) return;
  const url = new URL(location);
  for (const control of firstValues.keys()) url.searchParams.delete(nameOfControl(control));
  for (const [control, first] of firstValues) {
    const value = valueOfControl(control);
    if (value !== first && !control.closest("article[hidden]")) url.searchParams.set(nameOfControl(control), value);
  }
  if (url.search !== location.search) url.hash = sectionInView(target)?.id ?? "";
  replaceAddress(url);
}

// For a choice that is made with buttons, and kept in a hidden input.
function setControl(control, value) {
  control.value = value;
  control.dispatchEvent(new Event("change", { bubbles: true }));
}

// `restore` makes the page follow the address: at first, and after Back or Forward.
function followAddress(restore) {
  for (const type of ["input", "change"]) addEventListener(type, saveControls);
  addEventListener("toggle", saveControls, true);
  for (const type of ["popstate", "pageshow"]) addEventListener(type, restore);
  restore();
  // The browser looked for that place before the page had its height, or showed that run.
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate") {
    measureBar();
    document.getElementById(location.hash.slice(1))?.scrollIntoView();
  }
}

// Whatever gets the focus is scrolled clear of the bar, however many lines that takes.
const bar = document.getElementById("controls");
const measureBar = () => document.documentElement.style.setProperty("--bar", `${bar.offsetHeight}px`);
new ResizeObserver(measureBar).observe(bar);
