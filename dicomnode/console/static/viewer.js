// The viewer. While beta moves, a blend of the two nearest converted images stands in for the exact one,
// and says so. Only an exact image can be sent.

import { act } from "./console.js";
import { Pane, Store, mix } from "./pixels.js";

const ANCHORS = [0, 1, 0.5, 0.25, 0.75]; // the betas that are fetched ahead for a slice at rest
const AT_ONCE = 2; // requests; what the user has scrolled past by then is never asked for
const PATIENCE_MS = 250; // before a slice is shown without its partner, or counts as at rest
const WHEEL_STEP = 40;

const element = (id) => document.getElementById(id);
const viewer = element("viewer");
const stack = JSON.parse(viewer.dataset.stack);
const { slider, slices } = stack;
const store = new Store();
const loading = new Set();
const panes = { source: new Pane("source"), converted: new Pane("converted"), difference: new Pane("difference") };
const presets = [...element("presets").children];
const view = { zoom: 1, x: 0, y: 0 };
const state = { index: slices.length >> 1, beta: slider?.beta, direction: 1, atRest: true };
let [begun, lastArrived] = [state.index, state.index];
let windowing, restTimer, frameAsked, pointed;

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function address(index, beta) {
  const start = `/api/series/${stack.series_id}/images/${slices[index].join("/")}`;
  if (beta === undefined || beta === slider.alpha) return `${start}/source`;
  return `${start}/converted?beta=${beta}${stack.conversion_id ? `&conversion=${stack.conversion_id}` : ""}`;
}

function fetchMore() {
  const { index, beta, direction } = state;
  if (hasPair(begun)) lastArrived = begun;
  if (hasPair(begun) || state.atRest) begun = index;
  const pair = (at) => (slices[at] ? [address(at), address(at, beta)] : []);
  // A pair that is begun is finished first, or a fast scroll would never complete one.
  const wanted = [...pair(begun), ...pair(index), ...pair(index + direction)];
  if (slider && state.atRest) wanted.push(...ANCHORS.map((anchor) => address(index, anchor)));
  wanted.push(...pair(index + 2 * direction), ...pair(index - direction));
  for (const one of wanted) {
    if (loading.size >= AT_ONCE || loading.has(one) || store.get(one)) continue;
    loading.add(one);
    store.load(one).then(() => loading.delete(one) && update());
  }
  viewer.ariaBusy = loading.size > 0;
}

const hasPair = (index) => store.get(address(index)) && store.get(address(index, state.beta));

function converted(index) {
  const { beta } = state;
  const exact = store.get(address(index, beta));
  if (exact) return exact;
  const known = [...ANCHORS, slider.alpha, slider.beta].filter((at) => store.get(address(index, at))?.hu);
  const low = Math.max(...known.filter((at) => at < beta));
  const high = Math.min(...known.filter((at) => at > beta));
  if (!Number.isFinite(high - low)) return undefined;
  const share = (beta - low) / (high - low);
  return { hu: mix(1 - share, store.get(address(index, low)).hu, share, store.get(address(index, high)).hu), made: "preview" };
}

function draw() {
  frameAsked = false;
  // During a fast scroll, the latest pair to arrive is shown, with its own captions.
  const index = state.atRest || hasPair(state.index) ? state.index : lastArrived;
  const source = store.get(address(index));
  const result = slider ? converted(index) : { error: "No conversion" };
  lastArrived = index;
  const hu = source?.hu && result?.hu;
  const differenceWindow = { centre: 0, width: Math.max(20, Math.round(windowing.width / 4)) };
  show(panes.source, source?.hu, source, windowing, source?.error ?? "Loading…");
  show(panes.converted, hu, source, windowing, source?.error ?? result?.error ?? "Converting…");
  if (!panes.difference.figure.hidden) show(panes.difference, hu && mix(1, hu, -1, source.hu), source, differenceWindow, "");
  if (!slider) return;
  const kernel = Object.keys(slider.kernels).find((name) => slider.kernels[name] === state.beta);
  const words = { stored: "the stored result", live: "converted just now", preview: "preview" };
  element("shown").textContent = kernel ?? `beta ${state.beta}`;
  element("made").textContent = hu ? (words[result.made] ?? "the source's own kernel, unchanged") : "";
  if (element("send")) element("send").disabled = !(hu && ["stored", "live"].includes(result.made));
}

function show(pane, hu, geometry, levels, otherwise) {
  pane.paint(hu, geometry, levels, view);
  pane.write(".message", hu ? "" : otherwise);
  const place = hu && geometry.location_mm !== null ? ` · z ${geometry.location_mm.toFixed(1)} mm` : "";
  const level = `C ${Math.round(levels.centre)} · W ${Math.round(levels.width)}`;
  pane.write(".where", hu ? `Image ${geometry.instance_number}${place}\n${level}` : "");
  ["left", "right", "top", "bottom"].forEach((side, at) => pane.write(`.${side}`, (hu && geometry.sides[at]) ?? ""));
  writeValue(pane);
}

function writeValue(pane) {
  const value = pane.hu?.[pointed];
  pane.write(".value", value === undefined ? "" : `${Math.round(value)} HU`);
}

function update() {
  fetchMore();
  if (!frameAsked) requestAnimationFrame(draw);
  frameAsked = true;
}

function goTo(index) {
  index = clamp(index, 0, slices.length - 1);
  Object.assign(state, { direction: index < state.index ? -1 : 1, index, atRest: false });
  element("slice").value = index + 1;
  element("slice-number").value = `${index + 1} / ${slices.length}`;
  clearTimeout(restTimer);
  restTimer = setTimeout(() => ((state.atRest = true), update()), PATIENCE_MS);
  store.forgetErrors();
  update();
}

function setBeta(beta) {
  if (!slider) return;
  element("beta").value = state.beta = clamp(beta, 0, 1);
  element("beta-value").value = state.beta.toFixed(2);
  if (element("send")) element("send").disabled = true; // until this beta is on the screen
  update();
}

function setWindow(centre, width) {
  windowing = { centre, width: Math.max(width, 2) };
  for (const one of presets) one.ariaPressed = +one.dataset.centre === centre && +one.dataset.width === width;
  update();
}

function zoom(factor) {
  view.zoom = clamp(view.zoom * factor, 1, 16);
  if (view.zoom === 1) view.x = view.y = 0;
  update();
}

function toggleDifference() {
  element("show-difference").ariaPressed = panes.difference.figure.hidden;
  panes.difference.figure.hidden = !panes.difference.figure.hidden;
  update();
}

let wheeled = 0;
function onWheel(event) {
  event.preventDefault();
  if (event.ctrlKey || event.metaKey) return zoom(event.deltaY < 0 ? 1.15 : 1 / 1.15);
  wheeled += event.deltaMode ? WHEEL_STEP * event.deltaY : event.deltaY; // a touchpad sends many small steps
  if (Math.abs(wheeled) < WHEEL_STEP) return;
  goTo(state.index + Math.sign(wheeled));
  wheeled = 0;
}

function onPointer(pane, event) {
  pointed = pane.pixelAt(event);
  Object.values(panes).forEach(writeValue);
  if (!event.buttons || !pane.hu) return;
  if (event.shiftKey || event.buttons !== 1) {
    view.x = clamp(view.x + (event.movementX * devicePixelRatio) / pane.box.w, -0.5, 0.5);
    view.y = clamp(view.y + (event.movementY * devicePixelRatio) / pane.box.h, -0.5, 0.5);
    return update();
  }
  const rate = Math.max(windowing.width, 100) / 400;
  setWindow(windowing.centre + rate * event.movementY, windowing.width + rate * event.movementX);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("select, dialog")) return;
  const onSlices = event.target.id === "slice";
  const sideways = (step) => (onSlices ? goTo(state.index + step) : setBeta(Math.round(state.beta * 100 + 5 * step) / 100));
  const action = {
    ArrowUp: () => goTo(state.index - 1),
    ArrowDown: () => goTo(state.index + 1),
    PageUp: () => goTo(state.index - 10),
    PageDown: () => goTo(state.index + 10),
    Home: () => goTo(0),
    End: () => goTo(slices.length),
    ArrowLeft: () => sideways(-1),
    ArrowRight: () => sideways(1),
    d: () => element("show-difference").click(),
    ...Object.fromEntries(presets.map((preset, at) => [at + 1, () => preset.click()])),
  }[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

function send() {
  const { beta } = state;
  const destination = element("destination").value;
  const question =
    `Convert all ${slices.length} slices of ${viewer.dataset.patient} to beta ${beta}, ` +
    `and send them to ${destination} as a new series labelled SYNTHETIC?`;
  const body = JSON.stringify({ beta, destination, conversion: stack.conversion_id });
  act("Send", `/api/series/${stack.series_id}/send`, body, question);
}

for (const pane of Object.values(panes)) {
  pane.canvas.addEventListener("wheel", onWheel, { passive: false });
  pane.canvas.onpointerdown = (event) => pane.canvas.setPointerCapture(event.pointerId);
  pane.canvas.onpointermove = pane.canvas.onpointerleave = (event) => onPointer(pane, event);
  pane.canvas.oncontextmenu = (event) => event.preventDefault();
  pane.canvas.ondblclick = () => zoom(view.zoom > 1 ? 0 : 2.5);
  new ResizeObserver(update).observe(pane.figure);
}
for (const one of presets) one.onclick = () => setWindow(+one.dataset.centre, +one.dataset.width);
for (const one of document.querySelectorAll("[data-beta]")) one.onclick = () => setBeta(+one.dataset.beta);
element("slice").oninput = (event) => goTo(event.target.value - 1);
element("show-difference").onclick = toggleDifference;
element("zoom-in").onclick = () => zoom(1.5);
element("zoom-out").onclick = () => zoom(1 / 1.5);
element("fit").onclick = () => zoom(0);
element("beta")?.addEventListener("input", (event) => setBeta(+event.target.value));
element("send")?.addEventListener("click", send);
element("conversion")?.addEventListener("change", (event) => (location.search = `conversion=${event.target.value}`));
document.addEventListener("keydown", onKey);

presets[{ chest: 0, spine: 2, extremity: 2, head: 3, temporal_bone: 4 }[stack.body_part] ?? 1].click();
setBeta(state.beta);
goTo(state.index);
