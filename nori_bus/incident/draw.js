"use strict";
// Drawing on canvases. A view is a stretch of time, {start_s, end_s}, in seconds since the file's first message.

const LEFT_PX = 64;
const EVENT_COLOURS = {
  fault: "failure", stop: "stopped", takeover: "human", handback: "human", pause: "human", resume: "success",
  starved: "starved", outage: "starved", rejected: "starved", episode: "policy", outcome: "policy",
};
const CLOCK_STEPS_S = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200];
const LINE_WIDTHS_PX = { executed: 4.5, model: 1.5, measured: 1.3, plain: 1, points: 0 }; // drawn in this order

const theme = getComputedStyle(document.documentElement);
const colour = (name) => theme.getPropertyValue(`--${name}`);
const eventColour = (event) => (Object.hasOwn(EVENT_COLOURS, event.kind) ? EVENT_COLOURS[event.kind] : "unmarked");
const isEpisodeBound = (event) => ["episode", "outcome"].includes(event.kind);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const rounded = (value) => String(Number(value.toPrecision(4)));

/** How many of the sorted items come at or before `time_s`. */
function countUpTo(items, time_s, timeOf = (item) => item) {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    [low, high] = timeOf(items[middle]) <= time_s ? [middle + 1, high] : [low, middle];
  }
  return low;
}

function nearest(times_s, time_s) {
  const after = Math.min(countUpTo(times_s, time_s), times_s.length - 1);
  return after > 0 && time_s - times_s[after - 1] <= times_s[after] - time_s ? after - 1 : after;
}

class Plot {
  constructor(canvas, view) {
    const scale = devicePixelRatio;
    [this.width, this.height, this.view] = [canvas.clientWidth, canvas.clientHeight, view];
    [canvas.width, canvas.height] = [this.width * scale, this.height * scale];
    this.pen = canvas.getContext("2d");
    this.pen.scale(scale, scale);
    Object.assign(this.pen, { font: "11px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
  }

  x(time_s) {
    return LEFT_PX + ((time_s - this.view.start_s) / (this.view.end_s - this.view.start_s)) * (this.width - LEFT_PX);
  }

  box(name, x, y, width, height, opacity = 1) {
    Object.assign(this.pen, { fillStyle: colour(name), globalAlpha: opacity });
    this.pen.fillRect(x, y, width, height);
    this.pen.globalAlpha = 1;
  }

  text(text, x, y, textAlign, fillStyle = colour("faint")) {
    Object.assign(this.pen, { textAlign, fillStyle });
    this.pen.fillText(text, x, y);
  }

  label(text, y) {
    this.text(text, LEFT_PX - 6, y, "right");
  }

  /** From here on, nothing is drawn over the labels. */
  clip() {
    this.pen.rect(LEFT_PX, 0, this.width, this.height);
    this.pen.clip();
  }

  bands(bands, y, height, { opacity = 1, labelOf = () => "", gap = 0 } = {}) {
    for (const band of bands) {
      if (band.end_s < this.view.start_s || band.start_s > this.view.end_s) continue;
      const left = Math.max(this.x(band.start_s), LEFT_PX);
      const width = Math.min(this.x(band.end_s), this.width) - left;
      this.box(band.kind, left, y, Math.max(width - gap, 1), height, opacity);
      const fitting = width > 12 && [labelOf(band)].flat().find((text) => this.pen.measureText(text).width < width - 8);
      const isPale = ["holding", "discarded"].includes(band.kind);
      if (fitting) this.text(fitting, left + 4, y + height / 2 + 0.5, "left", isPale ? colour("ink") : "#fff");
    }
  }

  /** Round clock times, as seconds since the first message. */
  clockTicks(origin_s) {
    const least_s = ((this.view.end_s - this.view.start_s) * 90) / (this.width - LEFT_PX);
    const step_s = CLOCK_STEPS_S.find((step) => step >= least_s) ?? Math.ceil(least_s / 21600) * 21600;
    const ticks = [];
    for (let turn = Math.ceil((origin_s + this.view.start_s) / step_s); ; turn++) {
      if (turn * step_s - origin_s > this.view.end_s) return { ticks, decimals: step_s < 0.1 ? 2 : step_s < 1 ? 1 : 0 };
      ticks.push(turn * step_s - origin_s);
    }
  }

  cursor(time_s) {
    this.box("cursor", this.x(time_s) - 0.75, 0, 1.5, this.height);
  }

  /** Of the points in one column of pixels, only the lowest and the highest are drawn. */
  line({ role, times_s, values, gap_s }, [first, last], y) {
    const pen = this.pen;
    pen.beginPath();
    let column = null;
    const flush = () => {
      if (column) [column.low, column.high, column.last].forEach((value) => pen.lineTo(column.x, y(value)));
      column = null;
    };
    for (let at = first; at < last; at++) {
      const [x, value] = [this.x(times_s[at]), values[at]];
      const isBroken = role === "points" || times_s[at] - times_s[at - 1] > gap_s || !Number.isFinite(values[at - 1]);
      if (isBroken || !column || x - column.x >= 1) flush();
      if (!Number.isFinite(value)) continue;
      if (isBroken || at === first) pen.moveTo(x - 0.01, y(value));
      column ??= { x, low: value, high: value };
      column.low = Math.min(column.low, value);
      column.high = Math.max(column.high, value);
      column.last = value;
    }
    flush();
    Object.assign(pen, { strokeStyle: colour(role), lineWidth: LINE_WIDTHS_PX[role] || 4, lineCap: "round" });
    pen.stroke();
  }
}

function drawOverview(canvas, timeline, whole, view, cursor_s) {
  const plot = new Plot(canvas, whole);
  plot.label("Whole", 11);
  plot.box("panel", LEFT_PX, 0, plot.width, plot.height);
  plot.bands(timeline.episodes, 13, 6, { gap: 1 });
  for (const event of timeline.events) if (event.is_alarm) plot.box(eventColour(event), plot.x(event.time_s) - 1, 3, 2, 8);
  const [left, right] = [plot.x(view.start_s), plot.x(view.end_s)];
  Object.assign(plot.pen, { strokeStyle: colour("faint"), lineWidth: 1 });
  plot.pen.strokeRect(left + 0.5, 0.5, Math.max(right - left - 1, 2), plot.height - 1);
  plot.cursor(cursor_s);
}

function drawTimeline(canvas, timeline, view, cursor_s, origin_s, clock) {
  const plot = new Plot(canvas, view);
  ["Episodes", "Driving", "Events"].forEach((name, lane) => plot.label(name, 31 + 23 * lane));
  plot.clip();
  const { ticks, decimals } = plot.clockTicks(origin_s);
  for (const time_s of ticks) {
    const x = plot.x(time_s);
    plot.box("rule", x, 16, 1, plot.height);
    if (x > LEFT_PX + 32 && x < plot.width - 32) plot.text(clock(time_s, decimals), x, 8, "center");
  }
  const labelOf = ({ label, kind }) => [`${label}: ${kind}`, label, label.split(" ")[0]];
  plot.bands(timeline.episodes, 21, 20, { labelOf, gap: 1 });
  plot.bands(timeline.driving, 44, 20, { labelOf: (band) => band.kind });
  const shown = timeline.events.filter((event) => event.time_s >= view.start_s && event.time_s <= view.end_s);
  const marked = shown.filter((event) => !isEpisodeBound(event));
  marked.forEach((event, at) => {
    const x = plot.x(event.time_s);
    plot.box(eventColour(event), x - 1, event.is_alarm ? 67 : 72, event.is_alarm ? 3 : 2, event.is_alarm ? 20 : 10);
    const room = (at + 1 < marked.length ? plot.x(marked[at + 1].time_s) : plot.width) - x;
    if (room > 20 && plot.pen.measureText(event.kind).width < room - 8) plot.text(event.kind, x + 5, 77, "left");
  });
  plot.cursor(cursor_s);
}

/** The cursor is laid over it by the style sheet, so that moving it redraws no line. */
function drawChart(canvas, chart, timeline, view, origin_s) {
  const plot = new Plot(canvas, view);
  let [low, high] = chart.is_timing ? [0, 0] : [Infinity, -Infinity];
  const ranges = new Map();
  for (const line of chart.lines) {
    const [first, last] = [countUpTo(line.times_s, view.start_s), countUpTo(line.times_s, view.end_s)];
    ranges.set(line, [Math.max(first - 1, 0), Math.min(last + 1, line.values.length)]);
    for (const value of line.values.subarray(Math.max(first - 1, 0), last)) {
      if (value < low && value > -Infinity) low = value;
      if (value > high && value < Infinity) high = value;
    }
  }
  if (!(high > low)) [low, high] = low === high ? [low - 1, high + 1] : [0, 1];
  const y = (value) => 7 + ((high - value) / (high - low)) * (plot.height - 14);
  for (const value of [low, high]) {
    plot.label(rounded(value), y(value));
    plot.box("rule", LEFT_PX, Math.round(y(value)), plot.width, 1);
  }
  plot.clip();
  const interrupted = timeline.driving.filter((band) => ["human", "starved", "stopped"].includes(band.kind));
  plot.bands(interrupted, 7, plot.height - 14, { opacity: 0.12 });
  for (const time_s of plot.clockTicks(origin_s).ticks) plot.box("rule", plot.x(time_s), 7, 1, plot.height - 14, 0.6);
  for (const role of Object.keys(LINE_WIDTHS_PX)) {
    for (const line of chart.lines) if (line.role === role) plot.line(line, ranges.get(line), y);
  }
}
