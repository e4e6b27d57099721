// Shows a job's progress and its result. Whatever comes from the server is written as text.

export const $ = (id) => document.getElementById(id);

const PICTURES = ["truth", "estimate", "std", "draws"];
const NOTES = ["truth-note", "psnr", "std-note", "loss"].map((id) => [$(id), $(id).textContent]);
const short = (value) => (value == null ? "–" : String(Number(value.toPrecision(3))));
const decibels = (mse, span) => (mse > 0 ? `${(10 * Math.log10(span ** 2 / mse)).toFixed(1)} dB` : "exact");
const element = (tag, textContent, className = "") =>
  Object.assign(document.createElement(tag), { textContent, className });

let curve = [];

export function showError(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
}

export function reset() {
  showError("");
  for (const id of PICTURES) $(id).width = 1;
  for (const [note, text] of NOTES) note.textContent = text;
  for (const id of ["warnings", "facts", "chart-high", "chart-low"]) $(id).replaceChildren();
  $("chooser").hidden = $("request-box").hidden = true;
  $("progress").value = 0;
  $("curve").setAttribute("points", "");
  $("tip").setAttribute("r", 0);
  curve = [];
}

export function showProgress(job) {
  const words = job.note ?? job.status;
  // Screen readers say this line each time that it is written.
  if ($("status").textContent !== words) $("status").textContent = words;
  $("progress").value = job.progress;
  if (job.loss > 0 && job.progress !== curve.at(-1)?.[0]) plot(job.progress, job.loss);
}

function plot(progress, loss) {
  curve = [...curve.filter(([earlier]) => earlier < progress), [progress, loss]];
  const losses = curve.map((point) => point[1]);
  const [low, high] = [Math.min(...losses), Math.max(...losses)];
  const height = (value) => (high > low ? Math.log(value / low) / Math.log(high / low) : 0);
  const points = curve.map(([x, y]) => [52 + 336 * x, 120 - 108 * height(y)]);
  $("curve").setAttribute("points", points.join(" "));
  const [cx, cy] = points.at(-1);
  for (const [name, value] of Object.entries({ cx, cy, r: 3 })) $("tip").setAttribute(name, value);
  $("chart-high").textContent = high > low ? short(high) : "";
  $("chart-low").textContent = short(low);
  $("loss").textContent = `${short(loss)}, of the best chain`;
}

// `image` is [C][H][W]; `colour` turns one pixel's channels into red, green and blue from 0 to 1.
function paint(id, image, colour) {
  const [height, width] = [image[0].length, image[0][0].length];
  const data = new ImageData(width, height);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const levels = colour(image.map((channel) => channel[y][x])).map((value) => 255 * value);
      data.data.set([...levels, 255], 4 * (y * width + x));
    }
  }
  Object.assign($(id), { width, height }).getContext("2d").putImageData(data, 0, 0);
}

const mean = (values) => values.reduce((sum, value) => sum + value) / values.length;
const natural = (low, high) => (pixel) =>
  (pixel.length === 3 ? pixel : Array(3).fill(mean(pixel))).map((value) => (value - low) / (high - low));
const heat = (peak) => (pixel) => [1.9, 1.4, 0.7].map((power) => (mean(pixel) / peak) ** power);

export function showTruth(truth) {
  if (truth) paint("truth", truth, natural(0, 1));
  $("truth-note").textContent = truth ? `${truth[0].length} × ${truth[0][0].length}, as measured` : "not known";
}

// The server sends the draws in a row, with gaps; they are shown two by two.
export function showDraws(row, [, height, width]) {
  const gap = (row.width - 4 * width) / 3;
  const pen = Object.assign($("draws"), { width: 2 * width + gap, height: 2 * height + gap }).getContext("2d");
  for (let k = 0; k < 4; k++) {
    pen.drawImage(row, k * (width + gap), 0, width, height, (k % 2) * (width + gap), (k >> 1) * (height + gap), width, height);
  }
}

export function showResult(result) {
  const losses = result.final_losses.flat().filter((loss) => loss > 0);
  if (losses.length) plot(1, losses.reduce((a, b) => Math.min(a, b)));
  $("progress").value = 1;
  $("warnings").replaceChildren(...result.warnings.map((notice) => element("li", notice.message, "notice")));
  $("image").replaceChildren(...result.images.map((_, index) => new Option(index)));
  $("chooser").hidden = result.images.length === 1;
}

export function showImage(result, index, truth) {
  const { resolved } = result;
  const [low, high] = resolved.request.pixel_range;
  const [image, std, found] = [result.images[index], result.std[index], result.diagnostics[index]];
  const peak = std.flat(2).reduce((a, b) => Math.max(a, b));
  paint("estimate", image, natural(low, high));
  paint("std", std, heat(peak || 1));
  $("std-note").textContent = `white is σ = ${short(peak)}`;
  if (truth) {
    const known = truth.flat(2);
    const mse = mean(image.flat(2).map((value, k) => (value - known[k]) ** 2));
    $("psnr").textContent = `PSNR ${decibels(mse, high - low)}`;
  }
  const chains = result.chain_status[index];
  const facts = {
    "PSNR, estimated without the truth": found.fits ? decibels(found.estimated_mse, high - low) : "–",
    "The model explains y": found.fits ? "yes" : "no",
    "Noise σ": short(resolved.noise_std[index]),
    Refinement: resolved.refinement[index],
    "Chains in use": `${chains.filter((status) => status === "ok").length} of ${chains.length}`,
    "R-hat and effective draws": `${short(found.r_hat)}, ${short(found.ess)}`,
    Device: resolved.device,
  };
  $("facts").replaceChildren(...Object.entries(facts).flatMap(([name, value]) => [element("dt", name), element("dd", value)]));
}
