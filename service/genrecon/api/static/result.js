// Shows one run: its progress, and then its pictures, warnings and figures.

import { $, element, short } from "./dom.js";
import { inOwnWords, samplerNamed } from "./form.js";
import { asCurl, call } from "./service.js";
import * as viewer from "./viewer.js";

// Between the draws in the server's picture of them.
const GAP = 2;
const UNLIKE =
  "The model does not explain the measurements, so do not trust the picture. They were simulated here, so " +
  "this picture is unlike those that the model knows: choose another “Model”, or more “Readings per pixel”.";

let curve = [];
let draws = null;

const decibels = (value) => (Number.isFinite(value) ? `${value.toFixed(1)} dB` : "exact");
export const fileName = (run, ending) => `genrecon-${run.id.slice(0, 8)}.${ending}`;

export function clear() {
  viewer.hide();
  for (const id of ["warnings", "facts", "remarks", "image"]) $(id).replaceChildren();
  for (const id of ["caption", "chooser", "draw-chooser", "saving", "loss", "request-box"]) $(id).hidden = true;
  $("progress").value = 0;
  curve = [];
}

export function showRun(run) {
  Object.assign($("caption"), { value: run.caption, hidden: false });
  $("remarks").replaceChildren(...run.remarks.map((line) => element("li", {}, inOwnWords(line))));
  $("link").href = `#run=${run.id}`;
  $("curl").textContent = asCurl(fileName(run, "json"));
  $("request-box").hidden = document.querySelector("[data-save=json]").hidden = !run.request;
}

export function showProgress({ status, progress, loss }) {
  $("progress").value = progress;
  $("loss").hidden = status !== "running" || !(loss > 0);
  if ($("loss").hidden) return;
  curve = [...curve.filter(([earlier]) => earlier < progress), [progress, loss]];
  const losses = curve.map((point) => point[1]);
  const [low, high] = [Math.min(...losses), Math.max(...losses)];
  const height = (value) => (high > low ? Math.log(value / low) / Math.log(high / low) : 0);
  $("curve").setAttribute("points", curve.map(([x, y]) => [52 + 336 * x, 120 - 108 * height(y)]).join(" "));
  $("chart-high").textContent = high > low ? short(high) : "";
  $("chart-low").textContent = short(low);
}

async function fetchPicture(id, view, index, signal) {
  const { body, headers } = await call(`jobs/${id}/image.png?view=${view}&image=${index}`, { signal });
  const [black, white] = ["X-Black-Level", "X-White-Level"].map((name) => Number(headers.get(name)));
  const picture = await viewer.decode({ png: body, black, white });
  signal.throwIfAborted();
  return picture;
}

async function kept(pictures, index, signal) {
  const picture = pictures?.[index] && (await viewer.decode(pictures[index]));
  signal.throwIfAborted();
  return picture;
}

function described(picture, truth) {
  const levels = picture.black === 0 && picture.white === 1 ? [] : [`black ${short(picture.black)}, white ${short(picture.white)}`];
  const size = `${picture.canvas.width} × ${picture.canvas.height}`;
  return [truth ? `PSNR ${decibels(viewer.psnr(picture, truth))}` : size, ...levels].join("; ");
}

// The truth and the linear estimate, which this browser keeps.
export async function showKept(run, index, signal) {
  const truth = await kept(run.truth, index, signal);
  const linear = await kept(run.linear, index, signal);
  if (truth) viewer.show("truth", truth, `${described(truth)}, as measured`);
  else viewer.hide("truth");
  if (linear) viewer.show("linear", linear, described(linear, truth));
  else if (run.request) viewer.show("linear", null, run.noLinear ?? (run.linear ? "only for the first images" : "being computed"));
}

export async function showOther(run, index, signal) {
  const [picture, truth] = await Promise.all([fetchPicture(run.id, "images", index, signal), kept(run.truth, index, signal)]);
  viewer.show("other", picture, `${run.caption}: ${described(picture, truth)}`);
}

export function showSummary(run, summary) {
  // Advice on seeds and conventions is of no use when the page itself did the measuring.
  const words = ({ code, message }) => (code === "does_not_fit" && run.truth.length ? UNLIKE : inOwnWords(message));
  $("warnings").replaceChildren(...[...new Set(summary.warnings.map(words))].map((text) => element("li", { className: "notice" }, text)));
  $("image").replaceChildren(...summary.diagnostics.map((_, index) => new Option(index)));
  $("chooser").hidden = summary.diagnostics.length === 1;
  $("saving").hidden = false;
}

export async function showImage(run, job, summary, index, signal) {
  const fetched = ["images", "std", "draws"].map((view) => fetchPicture(run.id, view, index, signal));
  const [truth, estimate, std, row] = await Promise.all([kept(run.truth, index, signal), ...fetched]);
  viewer.show("estimate", estimate, described(estimate, truth));
  viewer.show("std", viewer.heat(std), `white is σ = ${short(std.white)}`);
  const { request } = summary.resolved;
  const caption = samplerNamed(request.sampler.name)?.optimiser
    ? ["late steps of the best restart; an optimiser draws nothing", "Optimiser's iterate"]
    : [request.sampler.name === "annealed-langevin" ? "one image that fits y" : "from the generator, before refinement", "Posterior draw"];
  draws = { row: row.canvas, width: estimate.canvas.width, caption };
  const count = (draws.row.width + GAP) / (draws.width + GAP);
  $("draw").replaceChildren(...Array.from({ length: count }, (_, k) => new Option(k + 1)));
  $("draw-chooser").hidden = count === 1;
  showDraw();
  const facts = Object.entries(factsOf(job, summary, index, estimate.white - estimate.black));
  $("facts").replaceChildren(...facts.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))));
}

function showDraw() {
  const canvas = viewer.cut(draws.row, $("draw").selectedIndex * (draws.width + GAP), draws.width);
  viewer.show("draws", { canvas }, ...draws.caption);
}

function factsOf(job, { resolved, diagnostics, chain_status, final_losses }, index, span) {
  const [found, chains] = [diagnostics[index], chain_status[index]];
  const losses = final_losses[index].filter((loss) => loss !== null);
  return {
    "PSNR, estimated without the truth": found.fits ? decibels(10 * Math.log10(span ** 2 / found.estimated_mse)) : "–",
    "The model explains y": found.fits ? "yes" : "no",
    "Noise σ": short(resolved.noise_std[index]),
    "Gain and offset": `${short(resolved.gain[index] ?? 1)}, ${short(resolved.offset[index] ?? 0)}`,
    "Final loss of the best chain": short(losses.length ? Math.min(...losses) : null),
    "Chains in use": `${chains.filter((status) => status === "ok").length} of ${chains.length}`,
    ...(found.r_hat === null ? {} : { "R-hat and effective draws": `${short(found.r_hat)}, ${short(found.ess)}` }),
    Method: `${resolved.request.sampler.name}, refined by ${resolved.refinement[index]}`,
    Device: resolved.device,
    "Kept until": new Date(job.timings.expires_at).toLocaleString(),
  };
}

$("draw").addEventListener("change", showDraw);
