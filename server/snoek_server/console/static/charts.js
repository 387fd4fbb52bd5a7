import { h, rounded, show, svg } from "./dom.js";
import { series } from "./metrics.js";

const LEAST_SECONDS = 20; // the axis then grows with the history
const CHARTS = [
  { title: "Requests", unit: "a second", line: "rate", second: ["failures", "failed"] },
  { title: "Latency", unit: "ms median", line: "median", second: ["p99", "p99"] },
  { title: "Queue", unit: "waiting", line: "queue" },
  { title: "Batch size", unit: "rows a run", line: "batch" },
];

function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * [1, 2, 5, 10].find((step) => step * power >= value);
}

/** A point between two gaps is a dot. */
function path(points, name, top, span) {
  const steps = points.map((point, i) => {
    if (Number.isNaN(point[name])) return "";
    const place = [point.age / span, point[name] / top]
      .map((x) => (100 - 100 * x).toFixed(2))
      .join(" ");
    return i && !Number.isNaN(points[i - 1][name]) ? `L${place}` : `M${place}h0`;
  });
  return steps.join("");
}

function chart({ title, unit, line, second }, points) {
  const names = second ? [second[0], line] : [line];
  const top = ceiling(Math.max(0, ...points.flatMap((x) => names.map((name) => x[name] || 0))));
  const span = Math.max(LEAST_SECONDS, points[0]?.age ?? 0);
  const latest = (name) => {
    const point = points.findLast((x) => !Number.isNaN(x[name]));
    return point ? rounded(point[name]) : "–";
  };
  const drawing = { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" };
  return h(
    "figure",
    { class: "card chart", "aria-label": title },
    h(
      "figcaption",
      {},
      h("h2", {}, title),
      second && h("span", { class: "second" }, `${latest(second[0])} ${second[1]}`),
    ),
    h("p", {}, h("strong", {}, latest(line)), ` ${unit}`),
    h("small", { "aria-hidden": "true" }, rounded(top)),
    svg(
      "svg",
      drawing,
      svg("path", { class: "grid", d: [0, 50, 100].map((y) => `M0 ${y}H100`).join("") }),
      names.map((name) =>
        svg("path", { class: name === line ? "line" : "second", d: path(points, name, top, span) }),
      ),
    ),
    h(
      "small",
      { "aria-hidden": "true" },
      h("span", {}, `${Math.round(span)} s ago`),
      h("span", {}, "now"),
    ),
  );
}

/** Of one model, or of all. */
export function charts(model) {
  const element = h("div", { class: "charts" });
  const update = () => {
    const points = series(model);
    show(
      element,
      CHARTS.map((x) => chart(x, points)),
    );
  };
  update();
  return { element, update };
}
