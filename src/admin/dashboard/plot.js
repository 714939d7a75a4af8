// The dashboard's two plots. Time runs to the right, and the last step is the one under way.

const MARGIN = { left: 52, right: 8, top: 8, bottom: 22 };
const OUTCOMES = { answered: "answered", upstream_5xx: "upstream 5xx", own_error: "own errors", refused: "refused" };
const NARROW = 320;
const TIME_LABELS = [[0, "start"], [0.5, "middle"], [1, "end"]];

function add(parent, name, attributes, text) {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) shape.setAttribute(key, value);
  if (text) shape.textContent = text;
  return parent.appendChild(shape);
}

// The least of 1, 2, 4, 6, 10, 20… that is enough, so that half of it is a round number too.
function roundedUp(highest) {
  const power = 10 ** Math.floor(Math.log10(highest));
  return [1, 2, 4, 6, 10].map((it) => it * power).find((it) => it >= highest);
}

// Clears the plot and draws its axes. Returns where a point and a value belong.
function frame(svg, trend, values, spell) {
  const { width, height } = svg.getBoundingClientRect();
  const [left, right, bottom] = [MARGIN.left, width - MARGIN.right, height - MARGIN.bottom];
  const top = roundedUp(Math.max(...values, 0) || 1);
  const step = (right - left) / trend.steps;
  const x = (index) => right - (trend.points.length - index - 0.5) * step;
  const y = (value) => bottom - (value / top) * (bottom - MARGIN.top);
  svg.replaceChildren();
  for (const value of [0, top / 2, top]) {
    add(svg, "line", { x1: left, x2: right, y1: y(value), y2: y(value) });
    add(svg, "text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, value ? spell(value) : "0");
  }
  for (const [share, anchor] of TIME_LABELS) {
    if (anchor === "middle" && width < NARROW) continue;
    const minutes = ((1 - share) * trend.steps * trend.step_seconds) / 60;
    const place = { x: left + share * (right - left), y: height - 4, "text-anchor": anchor };
    add(svg, "text", place, minutes ? `${minutes} min ago` : "now");
  }
  return { x, y, step };
}

export function plotDuration(svg, trend, spell) {
  const values = trend.points.flatMap((point) => [point.mean, point.p95]);
  const { x, y } = frame(svg, trend, values, spell);
  for (const series of ["p95", "mean"]) {
    const group = add(svg, "g", { class: series });
    const known = [...trend.points.entries()].filter(([, point]) => point[series] !== null);
    add(group, "polyline", { points: known.map(([index, point]) => [x(index), y(point[series])]).join(" ") });
    for (const [index, point] of known) {
      const dot = add(group, "circle", { cx: x(index), cy: y(point[series]), r: 2 });
      add(dot, "title", {}, spell(point[series]));
    }
  }
}

export function plotThroughput(svg, trend, spell) {
  const rate = (count) => count / trend.step_seconds;
  const values = trend.points.map((point) => rate(Object.keys(OUTCOMES).reduce((sum, it) => sum + point[it], 0)));
  const { x, y, step } = frame(svg, trend, values, spell);
  for (const [index, point] of trend.points.entries()) {
    let below = 0;
    for (const series of Object.keys(OUTCOMES).filter((it) => point[it] > 0)) {
      const above = below + rate(point[series]);
      const bar = { x: x(index) - step * 0.4, width: step * 0.8, y: y(above), height: y(below) - y(above) };
      add(add(svg, "rect", { class: series, ...bar }), "title", {}, `${OUTCOMES[series]}: ${point[series]}`);
      below = above;
    }
  }
}
