// A click on a heading sorts its table. Each cell learns its heading, which a phone shows beside it.
for (const heading of document.querySelectorAll("th")) {
  const body = heading.closest("table").tBodies[0];
  for (const row of body.rows) row.cells[heading.cellIndex].dataset.name = heading.textContent;
  heading.addEventListener("click", () => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const order = (first, second) => {
      const a = first.cells[heading.cellIndex];
      const b = second.cells[heading.cellIndex];
      const x = a.dataset.value;
      const y = b.dataset.value;
      // Cells with no number stay last in both sort orders.
      if ((x === undefined) !== (y === undefined)) return x === undefined ? 1 : -1;
      return sign * (x === undefined ? a.textContent.localeCompare(b.textContent, "en", { numeric: true }) : x - y);
    };
    body.append(...[...body.rows].sort(order));
  });
}

// The values of the chart's point that is nearest to the pointer.
function nearestValues(chart, event) {
  const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(chart.getScreenCTM().inverse());
  let nearest = { distance: 40 };
  for (const line of chart.querySelectorAll("polyline")) {
    const values = line.dataset.values.split("|");
    [...line.points].forEach((point, index) => {
      const distance = Math.hypot(point.x - pointer.x, point.y - pointer.y);
      const text = [values[index], line.dataset.name].filter(Boolean).join(" · ");
      if (distance < nearest.distance) nearest = { distance, text };
    });
  }
  return nearest.text;
}

function showTip(event) {
  const tip = document.getElementById("tip");
  const chart = event.target.closest("svg");
  const text = event.target.dataset.tip ?? (chart && nearestValues(chart, event));
  tip.hidden = !text;
  if (!text) return;
  tip.textContent = text;
  tip.style.left = "0";
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, room))}px`;
  tip.style.top = `${Math.max(0, event.clientY - tip.offsetHeight - 10)}px`;
}
document.body.addEventListener("pointermove", showTip);
document.body.addEventListener("pointerdown", showTip);
