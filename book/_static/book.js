// Figures that enlarge, row labels that stay in view, punctuation that stays with its formula, and
// a skip link to the controls.
"use strict";

document.addEventListener("DOMContentLoaded", () => {
  const MAX_LABEL_FRACTION = 0.55;
  const MAX_UNBROKEN_FORMULA_LENGTH = 28;

  // A formula is an inline box, so a line could break between it and a comma that follows.
  for (const formula of document.querySelectorAll("article span.math")) {
    const next = formula.nextSibling;
    const isShort = formula.textContent.length <= MAX_UNBROKEN_FORMULA_LENGTH;
    if (!isShort || !/^[,.;:?)]/.test(next?.nodeValue ?? "")) continue;
    const group = document.createElement("span");
    group.style.whiteSpace = "nowrap";
    next.splitText(1);
    formula.before(group);
    group.append(formula, next);
  }

  // The second tab stop of a page with an interactive figure leads to its first control.
  const control = document.querySelector(".fairacic-frames input");
  if (control) {
    const skipLink = document.getElementById("pst-skip-link");
    const copy = skipLink.cloneNode(true);
    copy.removeAttribute("id");
    const link = copy.querySelector("a");
    link.textContent = "Skip to the interactive figure";
    link.addEventListener("click", (event) => {
      event.preventDefault();
      control.focus();
    });
    skipLink.after(copy);
  }

  function showEnlarged(image) {
    const dialog = Object.assign(document.createElement("dialog"), { className: "enlarged" });
    const button = Object.assign(document.createElement("button"), { textContent: "Close" });
    const copy = Object.assign(new Image(), { src: image.src, alt: image.alt });
    copy.style.width = `clamp(${image.naturalWidth}px, 90vw, ${1.5 * image.naturalWidth}px)`;
    dialog.append(button, copy);
    dialog.addEventListener("click", () => dialog.close());
    dialog.addEventListener("close", () => dialog.remove());
    document.body.append(dialog);
    dialog.showModal();
  }

  for (const image of document.querySelectorAll("article img:not(a img)")) {
    image.tabIndex = 0;
    image.title = "Enlarge";
    image.addEventListener("click", () => showEnlarged(image));
    image.addEventListener("keydown", (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault();
      showEnlarged(image);
    });
  }

  // The labels are a DataFrame's index columns, or any other table's first column. Labels wider
  // than MAX_LABEL_FRACTION of the view scroll partly out of it, so that the values stay readable.
  function pinRowLabels(table) {
    const firstRow = table.tBodies[0]?.rows[0];
    if (!firstRow?.offsetWidth) return;
    const cells = [...table.querySelectorAll("th, td")];
    cells.forEach((cell) => cell.classList.remove("row-label"));
    const origin = firstRow.cells[0].getBoundingClientRect().left;
    const lastLabel = [...firstRow.querySelectorAll("th")].at(-1) ?? firstRow.cells[0];
    const labelWidth = lastLabel.getBoundingClientRect().right - origin;
    const view = table.closest(".output, .pst-scrollable-table-container") ?? table.parentElement;
    if (table.offsetWidth <= view.clientWidth) return;
    const excess = Math.max(0, labelWidth - MAX_LABEL_FRACTION * view.clientWidth);
    const offsets = cells.map((cell) => cell.getBoundingClientRect().left - origin);
    cells.forEach((cell, index) => {
      if (offsets[index] > labelWidth - 1) return;
      cell.classList.add("row-label");
      cell.style.left = `${offsets[index] - excess}px`;
    });
  }

  for (const table of document.querySelectorAll("article table:is(.table, .dataframe)")) {
    new ResizeObserver(() => pinRowLabels(table)).observe(table.parentElement);
  }
});
