// Pictures side by side, which zoom and move together. A picture is { canvas, black, white }.

import { $, element } from "./dom.js";

const TITLES = { truth: "Truth", linear: "Least squares", estimate: "Reconstruction", other: "Other run", std: "Uncertainty", draws: "Draws" };
const ARROWS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

const panes = {};
// The point of the picture that is in the middle of each frame, from 0 to 1.
let centre = [0.5, 0.5];

for (const [name, title] of Object.entries(TITLES)) {
  const canvas = element("canvas", { id: name, role: "img", ariaLabel: title });
  const [heading, note] = [element("b", { id: `${name}-title` }), element("span", { id: `${name}-note` })];
  const figure = element("figure", {}, element("div", { className: "frame" }, canvas), element("figcaption", {}, heading, note));
  const toggle = element("input", { type: "checkbox", checked: true, id: `show-${name}`, oninput: arrange });
  panes[name] = { canvas, heading, note, figure, toggle, isThere: false };
  $("panes").append(figure);
  $("shown").append(element("label", {}, toggle, title));
}

function arrange() {
  for (const { figure, toggle, isThere } of Object.values(panes)) {
    toggle.parentElement.hidden = !isThere;
    figure.hidden = !isThere || !toggle.checked;
  }
  $("panes").dataset.count = Object.values(panes).filter(({ figure }) => !figure.hidden).length;
}

export function hide(...names) {
  for (const name of names.length ? names : Object.keys(panes)) panes[name].isThere = false;
  arrange();
}

// With no picture, the frame stays empty and `note` says why.
export function show(name, picture, note, title = TITLES[name]) {
  const { canvas } = Object.assign(panes[name], { isThere: true });
  Object.assign(canvas, { width: picture?.canvas.width ?? 0, height: picture?.canvas.height ?? 0 });
  if (picture) canvas.getContext("2d").drawImage(picture.canvas, 0, 0);
  if (picture && name !== "other") $("panes").style.setProperty("--aspect", Math.min(3, Math.max(0.7, canvas.width / canvas.height)));
  panes[name].heading.textContent = canvas.ariaLabel = title;
  panes[name].note.textContent = note;
  arrange();
  place();
}

export async function decode({ png, black, white }) {
  const bitmap = await createImageBitmap(png);
  return { canvas: cut(bitmap, 0, bitmap.width), black, white };
}

export function cut(picture, left, width) {
  const canvas = new OffscreenCanvas(width, picture.height);
  canvas.getContext("2d").drawImage(picture, -left, 0);
  return canvas;
}

const pixels = ({ canvas }) => canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);

// Grey levels as a colour scale from black through blue to white.
export function heat(picture) {
  const image = pixels(picture);
  const { data } = image;
  const scale = Array.from({ length: 766 }, (_, sum) => [1.6, 1.1, 0.55].map((power) => 255 * (sum / 765) ** power));
  for (let k = 0; k < data.length; k += 4) data.set(scale[data[k] + data[k + 1] + data[k + 2]], k);
  picture.canvas.getContext("2d").putImageData(image, 0, 0);
  return picture;
}

// Of the 8-bit pictures, in x's units, with the truth's range as the peak.
export function psnr(picture, truth) {
  const [found, known] = [pixels(picture).data, pixels(truth).data];
  const value = ({ black, white }, level) => black + ((white - black) * level) / 255;
  let sum = 0;
  for (let k = 0; k < known.length; k++) if (k % 4 < 3) sum += (value(picture, found[k]) - value(truth, known[k])) ** 2;
  return 10 * Math.log10((0.75 * known.length * (truth.white - truth.black) ** 2) / sum);
}

const zoom = () => 2 ** $("zoom").valueAsNumber;

function place() {
  const margin = 0.5 / zoom();
  centre = centre.map((value) => Math.min(1 - margin, Math.max(margin, value)));
  for (const { canvas } of Object.values(panes)) {
    canvas.style.transform = `scale(${zoom()}) translate(${centre.map((value) => `${100 * (0.5 - value)}%`)})`;
    // Enlarged pixels stay sharp squares; a picture that is reduced is smoothed, or it would alias.
    canvas.style.imageRendering = canvas.offsetWidth * zoom() > 2 * canvas.width ? "pixelated" : "auto";
  }
  $("panes").classList.toggle("zoomed", zoom() > 1);
}

// `offset` is the place in the frame that stays still, from its middle and in its sides.
function zoomBy(doublings, offset = [0, 0]) {
  const before = zoom();
  $("zoom").valueAsNumber += doublings;
  move(offset.map((value) => value * (1 - zoom() / before)));
}

function move(by) {
  centre = centre.map((value, axis) => value - by[axis] / zoom());
  place();
}

function offsetOf(event) {
  const box = event.target.closest(".frame").getBoundingClientRect();
  return [(event.clientX - box.left) / box.width - 0.5, (event.clientY - box.top) / box.height - 0.5];
}

for (const frame of document.querySelectorAll(".frame")) {
  let last;
  frame.addEventListener("dblclick", (event) => zoomBy(event.shiftKey ? -1 : 1, offsetOf(event)));
  // A trackpad's pinch arrives as a wheel with Ctrl. The plain wheel is left to scroll the page.
  frame.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoomBy(Math.max(-0.5, Math.min(0.5, -event.deltaY / 50)), offsetOf(event));
  });
  frame.addEventListener("pointerdown", (event) => {
    frame.setPointerCapture(event.pointerId);
    last = offsetOf(event);
  });
  frame.addEventListener("pointermove", (event) => {
    if (!frame.hasPointerCapture(event.pointerId)) return;
    const now = offsetOf(event);
    move(now.map((value, axis) => value - last[axis]));
    last = now;
  });
}
$("panes").addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key in ARROWS && zoom() > 1) move(ARROWS[event.key].map((value) => value / 10));
  else if (["+", "=", "-"].includes(event.key)) zoomBy(event.key === "-" ? -0.5 : 0.5);
  else return;
  event.preventDefault();
});
$("zoom").addEventListener("input", place);
new ResizeObserver(place).observe($("panes"));
arrange();
