// The page's state is one cursor and one view. Text from the recording is only ever set as text.

const FOCUS_VIEW_S = 30;
const SHORTEST_VIEW_S = 0.2;
const FAR_FRAME_S = 1;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const whole = { start_s: data.start_s, end_s: data.end_s };
let [robot, view, cursor_s, playedAt_ms, isDrawDue] = [null, whole, whole.start_s, null, false];

function element(tag, text = "", properties = {}, colourName = null) {
  const made = Object.assign(document.createElement(tag), { textContent: text }, properties);
  if (colourName) made.style.setProperty("--colour", `var(--${colourName})`);
  return made;
}

const dateAndTime = (time_s) => new Date(Math.round((data.origin_local_s + time_s) * 1000)).toISOString();
const clock = (time_s, decimals = 0) => dateAndTime(time_s).slice(11, decimals ? 20 + decimals : 19);
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** The reverse of `Numbers` in numbers.py. */
async function words(block) {
  const deflated = Uint8Array.from(atob(block), (char) => char.charCodeAt(0));
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const found = new Int32Array(bytes.length / 4);
  for (let at = 0, count = found.length, word = 0; at < count; at++) {
    const step = bytes[at] | (bytes[count + at] << 8) | (bytes[2 * count + at] << 16) | (bytes[3 * count + at] << 24);
    found[at] = word = (word + step) | 0;
  }
  return found;
}

async function unpackLines() {
  const arrays = await Promise.all(data.numbers.map(words));
  const times = [];
  for (const line of data.robots.flatMap((one) => one.charts).flatMap((chart) => chart.lines)) {
    line.times_s = times[line.times] ??= Float64Array.from(arrays[line.times], (time_ms) => time_ms / 1000);
    line.values = new Float32Array(arrays[line.values].buffer);
  }
}

// Building

function showRobot(chosen) {
  robot = chosen;
  const { episodes, driving, events } = robot.timeline;
  const counts = ["fault", "stop", "takeover"].map((kind) => counted(events.filter((e) => e.kind === kind).length, kind));
  const when = `${dateAndTime(whole.start_s).slice(0, 10)}, ${clock(whole.start_s)} to ${clock(whole.end_s)} ${data.zone}`;
  const facts = [when, counted(episodes.length, "episode"), ...counts, robot.units && `joints in ${robot.units}`];
  byId("facts").textContent = facts.filter(Boolean).join(" · ");
  byId("remarks").replaceChildren(...[...data.remarks, ...robot.remarks].map((remark) => element("li", remark)));
  const kinds = new Set([...episodes, ...driving].map((band) => band.kind));
  byId("legend").replaceChildren(...[...kinds].map((kind) => element("span", kind, { className: "key" }, kind)));
  byId("charts").replaceChildren(...robot.charts.map(buildChart));
  byId("films").replaceChildren(...robot.films.filter((film) => film.jpegs.length).map(buildFilm));
  byId("events").replaceChildren(...events.map(buildEvent));
  redraw();
}

function buildChart(chart) {
  const [figure, caption] = [element("figure", "", { className: chart.is_timing ? "timing" : "" }), element("figcaption")];
  for (const line of chart.lines) line.readout = element("span", "", { className: "key" }, line.role);
  caption.append(element("b", chart.title), ...chart.lines.map((line) => line.readout));
  chart.canvas = element("canvas", "", { role: "img", ariaLabel: chart.title });
  followPointer(chart.canvas, () => view);
  figure.append(caption, chart.canvas);
  return figure;
}

function buildFilm(film) {
  [film.figure, film.shown] = [element("figure"), null];
  film.figure.append(element("img", "", { alt: film.name }), element("figcaption"));
  film.figure.title = `${film.jpegs.length} of ${film.recorded} frames are in this report`;
  return film.figure;
}

function buildEvent(event) {
  event.button = element("button", "", { className: event.is_alarm ? "alarm" : "" }, eventColour(event));
  const text = event.times > 1 ? `${event.text} (${event.times} times)` : event.text;
  const kind = isEpisodeBound(event) ? "" : element("b", event.kind);
  event.button.append(element("time", clock(event.time_s, 1)), kind, text);
  event.button.onclick = () => goToEvent(event);
  return event.button;
}

// Showing

function redraw() {
  if (!isDrawDue) requestAnimationFrame(draw);
  isDrawDue = true;
}

function draw(now_ms) {
  isDrawDue = false;
  if (playedAt_ms !== null) play(now_ms);
  const { timeline } = robot;
  const [episode, doing] = [timeline.episodes, timeline.driving].map((bands) => {
    const band = bands[countUpTo(bands, cursor_s, (one) => one.start_s) - 1];
    return band && cursor_s <= band.end_s ? band : null;
  });
  byId("clock").value = clock(cursor_s, 2);
  byId("doing").textContent = [episode && `episode ${episode.label}`, doing?.kind].filter(Boolean).join(" · ");
  byId("play").textContent = playedAt_ms === null ? "Play" : "Pause";
  drawOverview(byId("overview"), timeline, whole, view, cursor_s);
  drawTimeline(byId("timeline"), timeline, view, cursor_s, data.origin_local_s, clock);
  showCharts();
  for (const chart of robot.charts) for (const line of chart.lines) showValue(line, chart.is_timing ? "" : line.role);
  robot.films.filter((film) => film.figure).forEach(showFrame);
  showEvent(timeline.events[countUpTo(timeline.events, cursor_s, (event) => event.time_s) - 1]);
}

/** Only those that are in sight, and have changed. */
function showCharts() {
  const [list, width_px] = [byId("charts"), byId("timeline").clientWidth];
  const share = (cursor_s - view.start_s) / viewLength_s();
  list.style.setProperty("--timeline-width", `${width_px}px`);
  list.style.setProperty("--cursor-x", `${share < 0 || share > 1 ? -9 : LEFT_PX + share * (width_px - LEFT_PX)}px`);
  const look = [view.start_s, view.end_s, width_px, devicePixelRatio, colour("ink")].join();
  const visible = list.getBoundingClientRect();
  for (const chart of robot.charts) {
    const { top, bottom } = chart.canvas.getBoundingClientRect();
    if (bottom > visible.top && top < visible.bottom && chart.canvas.dataset.look !== look) {
      drawChart(chart.canvas, chart, robot.timeline, view, data.origin_local_s);
      chart.canvas.dataset.look = look;
    }
  }
}

function showValue({ role, times_s, values, gap_s, readout }, name) {
  const at = role === "points" ? countUpTo(times_s, cursor_s) - 1 : nearest(times_s, cursor_s);
  const isThere = Math.abs(times_s[at] - cursor_s) <= gap_s / 4 && !Number.isNaN(values[at]);
  readout.textContent = `${name} ${isThere ? rounded(values[at]) : "none"}`.trim();
}

function showFrame(film) {
  const at = nearest(film.times_s, cursor_s);
  const [image, caption] = film.figure.children;
  if (film.shown !== at) [image.src, film.shown] = [`data:image/jpeg;base64,${film.jpegs[at]}`, at];
  const ahead_s = film.times_s[at] - cursor_s;
  const isFar = film.figure.classList.toggle("far", Math.abs(ahead_s) > FAR_FRAME_S);
  const distance = isFar ? `, ${Math.abs(ahead_s).toFixed(1)} s ${ahead_s > 0 ? "after" : "before"} the cursor` : "";
  caption.textContent = `${film.name} at ${clock(film.times_s[at], 2)}${distance}`;
}

function showEvent(event) {
  const [list, before] = [byId("events"), byId("events").querySelector("[aria-current]")];
  if (before === (event?.button ?? null)) return;
  before?.removeAttribute("aria-current");
  event?.button.setAttribute("aria-current", "true");
  if (!event?.button.offsetParent) return;
  const below_px = event.button.getBoundingClientRect().top - list.getBoundingClientRect().top;
  if (below_px < 0 || below_px > list.clientHeight - 40) list.scrollTop += below_px - list.clientHeight / 2;
}

// Moving

function setView(start_s, length_s) {
  length_s = Math.min(Math.max(length_s, SHORTEST_VIEW_S), whole.end_s - whole.start_s);
  start_s = clamp(start_s, whole.start_s, whole.end_s - length_s);
  view = { start_s, end_s: start_s + length_s };
  redraw();
}

const viewLength_s = () => view.end_s - view.start_s;
const centreOn = (time_s, length_s = viewLength_s()) => setView(time_s - length_s / 2, length_s);

function zoom(factor, around_s = cursor_s) {
  factor = Math.max(factor, SHORTEST_VIEW_S / viewLength_s());
  setView(around_s - (around_s - view.start_s) * factor, viewLength_s() * factor);
}

function moveCursor(time_s) {
  cursor_s = clamp(time_s, whole.start_s, whole.end_s);
  if (cursor_s < view.start_s || cursor_s > view.end_s) centreOn(cursor_s);
  redraw();
}

function goToEvent(event) {
  if (!event) return;
  if (viewLength_s() > FOCUS_VIEW_S) centreOn(event.time_s, FOCUS_VIEW_S);
  moveCursor(event.time_s);
}

const listedEvents = () => robot.timeline.events.filter((event) => event.is_alarm || !byId("only-alarms").checked);

/** To the next tick, or with no charts the next frame. */
function step(direction) {
  const times_s = robot.charts.findLast((chart) => !chart.is_timing)?.lines[0].times_s ?? robot.films[0]?.times_s ?? [];
  const at = direction > 0 ? countUpTo(times_s, cursor_s) : countUpTo(times_s, cursor_s - 1e-4) - 1;
  moveCursor(times_s[at] ?? cursor_s);
}

function play(now_ms) {
  moveCursor(cursor_s + Math.max(now_ms - playedAt_ms, 0) / 1000);
  playedAt_ms = cursor_s < whole.end_s ? now_ms : null;
}

const ACTIONS = {
  play: () => ((playedAt_ms = playedAt_ms === null ? performance.now() : null), redraw()),
  previous: () => goToEvent(listedEvents().findLast((event) => event.time_s < cursor_s)),
  next: () => goToEvent(listedEvents().find((event) => event.time_s > cursor_s)),
  "zoom-in": () => zoom(0.5),
  "zoom-out": () => zoom(2),
  "zoom-all": () => setView(whole.start_s, Infinity),
};
const KEYS = {
  " ": ACTIONS.play, p: ACTIONS.previous, n: ACTIONS.next, "+": ACTIONS["zoom-in"], "=": ACTIONS["zoom-in"],
  "-": ACTIONS["zoom-out"], 0: ACTIONS["zoom-all"], ArrowLeft: () => step(-1), ArrowRight: () => step(1),
};

function followPointer(canvas, shown, zoomsWithoutCtrl = false) {
  const timeAt = ({ offsetX }) => {
    const share = clamp((offsetX - LEFT_PX) / (canvas.clientWidth - LEFT_PX), 0, 1);
    return shown().start_s + share * (shown().end_s - shown().start_s);
  };
  canvas.onpointerdown = canvas.onpointermove = (pointer) => {
    if (pointer.buttons !== 1) return;
    canvas.setPointerCapture(pointer.pointerId);
    if (shown() === whole) centreOn(timeAt(pointer));
    moveCursor(timeAt(pointer));
  };
  canvas.onwheel = (wheel) => {
    if (Math.abs(wheel.deltaX) > Math.abs(wheel.deltaY)) {
      setView(view.start_s + (wheel.deltaX / canvas.clientWidth) * viewLength_s(), viewLength_s());
    } else if (zoomsWithoutCtrl || wheel.ctrlKey) {
      zoom(Math.exp(clamp(wheel.deltaY, -100, 100) / 250), shown() === whole ? cursor_s : timeAt(wheel));
    } else return;
    wheel.preventDefault();
  };
}

function listen() {
  for (const [id, action] of Object.entries(ACTIONS)) byId(id).onclick = action;
  followPointer(byId("overview"), () => whole, true);
  followPointer(byId("timeline"), () => view, true);
  byId("only-alarms").onchange = ({ target }) => byId("events").classList.toggle("only-alarms", target.checked);
  byId("robot").onchange = ({ target }) => showRobot(data.robots[target.selectedIndex]);
  byId("charts").onscroll = window.onresize = matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
  document.onkeydown = (key) => {
    const isForControl = key.target.matches(key.key === " " ? "input, select, button" : "select");
    if (isForControl || key.ctrlKey || key.metaKey || key.altKey || !KEYS[key.key]) return;
    key.preventDefault();
    KEYS[key.key]();
  };
}

async function start() {
  document.title = byId("name").textContent = data.name;
  await unpackLines();
  const hasAlarm = (one, time_s) => one.timeline.events.some((event) => event.is_alarm && event.time_s === time_s);
  const first = data.robots.find((one) => hasAlarm(one, data.focus_s)) ?? data.robots[0];
  byId("robot").append(...data.robots.map((one) => element("option", one.name, { selected: one === first })));
  byId("robot").disabled = data.robots.length === 1;
  showRobot(first);
  listen();
  const { events } = first.timeline;
  const worst = events.find((event) => event.kind === "fault") ?? events.find((event) => event.is_alarm);
  moveCursor(data.focus_s ?? worst?.time_s ?? whole.start_s);
  centreOn(cursor_s, data.focus_s === null ? whole.end_s - whole.start_s : FOCUS_VIEW_S);
}

start().catch((error) => byId("remarks").append(element("li", `This browser cannot show the report: ${error}`)));
