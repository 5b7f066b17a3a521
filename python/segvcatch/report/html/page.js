"use strict";
const items = [...document.querySelectorAll(".item")];
const folds = [...document.querySelectorAll("details")];
const filter = document.getElementById("filter");
let openBefore = null; // which folds were open before the filter opened its matches

function applyFilter() {
  const wanted = filter.value.trim().toLowerCase();
  const matches = (element) => element.textContent.toLowerCase().includes(wanted);
  openBefore ??= folds.map((fold) => fold.open);
  folds.forEach((fold, index) => (fold.open = wanted ? matches(fold) : openBefore[index]));
  for (const item of items) item.hidden = !matches(item);
  for (const line of document.querySelectorAll(".overview tbody tr")) {
    const target = document.getElementById(line.querySelector("a").hash.slice(1));
    line.hidden = !matches(line) && (!target || target.hidden);
    if (target && !line.hidden) target.hidden = false;
  }
  for (const row of document.querySelectorAll(".row")) row.classList.toggle("match", wanted !== "" && matches(row));
  const shown = items.filter((item) => !item.hidden).length;
  document.getElementById("matches").textContent = wanted ? `${shown} of ${items.length}` : "";
  if (!wanted) openBefore = null;
}

if (filter) {
  filter.addEventListener("input", applyFilter);
  document.getElementById("open-all").addEventListener("click", () => folds.forEach((fold) => (fold.open = true)));
  document.getElementById("fold-all").addEventListener("click", () => folds.forEach((fold) => (fold.open = false)));
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target) target.open = true;
}

addEventListener("hashchange", openTarget);
openTarget();
