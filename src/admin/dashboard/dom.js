// Writes to the page. All that clients chose is set as text.

export const byId = (id) => document.getElementById(id);

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Shows an action's outcome where it is seen, however far the page is scrolled.
export function notify(text) {
  byId("toast").hidden = false;
  setText(byId("notice"), text);
}

// A cell is text, or a link if it has `href`, or a button if it has `action`.
function fillCell(cell, { text, kind = "", href, action }) {
  const tag = href ? "a" : action && "button";
  cell.className = kind;
  // A cell that is cut short still has all its text.
  cell.title = action || text.length < 10 ? "" : text;
  if (!tag) return setText(cell, text);
  if (!cell.querySelector(tag)) cell.replaceChildren(document.createElement(tag));
  setText(cell.firstChild, text);
  if (action) cell.firstChild.onclick = action;
  else {
    cell.firstChild.href = href;
    cell.firstChild.dataset.go = "";
  }
}

// What a finger has tapped stays hovered long after the finger has gone.
let isTouch = false;
addEventListener("pointerover", (event) => (isTouch = event.pointerType === "touch"));

// Whether someone may be about to press or select something in `element`.
export const isInUse = (element) => element.matches(":has(:focus-visible)") || (!isTouch && element.matches(":hover"));

// Rows stay in place from one refresh to the next, so that no click or selection is lost. With `keepsOrder`,
// no row is added, moved or removed, and the result says whether one should have been.
export function fill(body, rows, keepsOrder = false) {
  const keyOf = ([first]) => first.key ?? first.text;
  const wanted = new Set(rows.map(keyOf));
  const kept = new Map([...body.rows].map((row) => [row.dataset.key, row]));
  for (const [key, row] of kept) {
    row.classList.toggle("stale", !wanted.has(key));
    if (!wanted.has(key) && !keepsOrder) row.remove();
  }
  for (const [index, cells] of rows.entries()) {
    const row = kept.get(keyOf(cells)) ?? (keepsOrder ? null : body.insertRow(index));
    if (!row) continue;
    if (!keepsOrder && row !== body.rows[index]) body.insertBefore(row, body.rows[index]);
    row.dataset.key = keyOf(cells);
    for (const [column, content] of cells.entries()) {
      const cell = row.cells[column] ?? row.insertCell();
      cell.dataset.label ??= body.parentElement.tHead?.rows[0].cells[column].textContent ?? "";
      fillCell(cell, content);
    }
  }
  return keepsOrder && (kept.size !== wanted.size || [...wanted].some((key) => !kept.has(key)));
}

// Runs `change`, and scrolls so that the row under the pointer stays there, whatever grew above it.
export function holdingStill(change) {
  const row = document.querySelector("main tbody tr:hover");
  const top = row?.getBoundingClientRect().top;
  change();
  if (row?.isConnected) scrollBy(0, row.getBoundingClientRect().top - top);
}
