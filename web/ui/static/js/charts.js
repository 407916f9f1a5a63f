// Charts over time. `data-history` marks a group that is fetched again and again, and whose charts
// name their series; `data-lines` holds a chart's fixed data.

import { api } from "./api.js";
import { isLocal, written } from "./times.js";

const COLOURS = ["--accent", "--busy", "--warn", "--violet", "--pink", "--muted"];
const REFRESH_MS = 3000;
const FONT = "11px Inter, sans-serif";
const DAY = 86_400;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
const full = new Intl.NumberFormat("en", { maximumFractionDigits: 0, maximumSignificantDigits: 3, roundingPriority: "morePrecision" });
const BINARY_STEPS = Array.from({ length: 50 }, (_, power) => 2 ** power);
const drawn = new Map();

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${full.format(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** A canvas needs the colour that the present theme gives a variable. */
function colour(element, variable, alpha = 1) {
  element.style.outlineColor = `var(${variable})`;
  return getComputedStyle(element).outlineColor.replace(")", `, ${alpha})`);
}

function timeLabels(_plot, ticks, _axis, _space, step) {
  return ticks.map((seconds) => {
    const text = written(seconds * 1000);
    if (step >= DAY || (step >= 3600 && text.endsWith("00:00:00"))) return text.slice(5, 10);
    return text.slice(11, step < 60 ? 19 : 16);
  });
}

function options(element, labels) {
  const bytes = element.dataset.unit === "bytes";
  const fixed = "lines" in element.dataset;
  const shortest = fixed ? 6 * 3600 : 60;
  const idle = bytes ? 1024 : 4;
  const line = colour(element, "--line");
  const axis = { stroke: colour(element, "--muted"), font: FONT, ticks: { show: false } };
  // With no pointer over the chart, the legend shows the latest values.
  const latest = (write) => (plot, value, series, index) => {
    const shown = index === null ? plot.data[series].findLast((each) => each !== null) : value;
    return shown === null || shown === undefined ? "–" : write(shown);
  };
  const series = labels.map((label, index) => ({
    label,
    width: 1.75,
    stroke: colour(element, COLOURS[index]),
    fill: labels.length <= 2 && !index ? colour(element, COLOURS[index], 0.1) : undefined,
    value: latest(bytes ? size : full.format),
    points: { show: (plot) => fixed && plot.data[0].length < 50, size: 6, fill: colour(element, COLOURS[index]) },
  }));
  return {
    width: element.clientWidth,
    height: element.classList.contains("tall") ? 300 : 170,
    padding: [8, 16, 0, 0],
    tzDate: (seconds) => (isLocal() ? new Date(seconds * 1000) : uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC")),
    cursor: { y: false, drag: { x: false }, sync: { key: "time" } },
    legend: { markers: { width: 0, fill: (_plot, index) => series[index - 1].stroke } },
    scales: {
      x: { range: ({ data: [times] }) => [Math.min(times[0], times.at(-1) - shortest), times.at(-1)] },
      y: { range: (_plot, least, most) => [Math.min(least, 0), most > 0 ? most * 1.1 : idle] },
    },
    axes: [
      { ...axis, size: 28, gap: 8, space: 72, grid: { show: false }, values: timeLabels },
      {
        ...axis,
        size: 66,
        space: 24,
        grid: { stroke: line, width: 1 },
        ...(bytes && { incrs: BINARY_STEPS }),
        values: (_plot, ticks) => ticks.map(bytes ? size : compact.format),
      },
    ],
    series: [{ value: (_plot, seconds) => (seconds === null ? "" : written(seconds * 1000)) }, ...series],
  };
}

function draw(element, labels, data) {
  if (!data[0].length) return;
  const plot = drawn.get(element)?.plot ?? new uPlot(options(element, labels), data, element);
  plot.setData(data);
  drawn.set(element, { plot, labels });
  resized.observe(element);
}

const resized = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const { plot } = drawn.get(target);
    if (plot.width !== target.clientWidth) plot.setSize({ width: target.clientWidth, height: plot.height });
  }
});

function redraw() {
  for (const [element, { plot, labels }] of [...drawn]) {
    plot.destroy();
    drawn.delete(element);
    draw(element, labels, plot.data);
  }
}

async function follow(group) {
  // The page's own refresh says so when the server does not answer.
  const answer = document.hidden ? null : await api("GET", group.dataset.history).catch(() => null);
  const history = await answer?.json().catch(() => null);
  for (const element of history ? group.querySelectorAll("[data-series]") : []) {
    const series = JSON.parse(element.dataset.series);
    draw(element, series.map(([, label]) => label), [history.time, ...series.map(([name]) => history[name])]);
  }
  setTimeout(follow, REFRESH_MS, group);
}

await document.fonts.load(FONT);
document.addEventListener("bus:preferences", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
document.querySelectorAll("[data-history]").forEach(follow);
for (const element of document.querySelectorAll("[data-lines]")) {
  const { labels, data } = JSON.parse(element.dataset.lines);
  draw(element, labels, data);
}
