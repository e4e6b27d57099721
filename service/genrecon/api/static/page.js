// The form: from what the user chose to a request, and on to its result.

import { Pad } from "./pad.js";
import { asCurl, base64, call, follow, get, hasKey, post, useKey } from "./service.js";
import * as view from "./view.js";

const { $ } = view;
const form = $("form");
const pad = new Pad($("pad"), await get("static/digits.json"));

let models = [];
let samplers = [];
let busy = false;
let running = null;
let shown = null;

const source = () => form.elements.source.value;
const model = () => models.find(({ name }) => name === $("model").value);
const pixels = () => model().shape.reduce((a, b) => a * b);
const number = (id) => ($(id).value === "" || $(id).disabled ? undefined : $(id).valueAsNumber);

// Wraps an event handler, so that whatever goes wrong is shown.
const guarded = (handler) => async (event) => {
  try {
    await handler(event);
  } catch (error) {
    if (error.status !== 401) return view.showError(error.message);
    view.showError(hasKey() || $("key").value ? "The server does not accept this key." : "");
    $("unlock").hidden = false;
    $("key").focus();
  }
};

async function load() {
  [models, samplers] = await Promise.all([get("models"), get("samplers")]);
  if (!models.length) {
    $("status").textContent = "Waiting for a worker to report its models";
    return setTimeout(guarded(load), 2000);
  }
  const options = (list, first) => list.map(({ name }) => new Option(name, name, false, name === first));
  $("model").replaceChildren(...options(models, "mnist-vae"));
  $("sampler").replaceChildren(...options(samplers, "cs-sgld"));
  $("unlock").hidden = true;
  $("status").textContent = "Ready";
  view.showError("");
  suitModel();
}

function suitModel() {
  const [channels, height, width] = model().shape;
  const factors = [2, 3, 4, 5, 6, 7, 8, 1].filter((factor) => height % factor === 0 && width % factor === 0);
  $("factor").replaceChildren(...factors.map((factor) => new Option(factor)));
  $("m").value = channels * Math.ceil((height * width) / 8);
  update();
}

// Shows the fields that apply. The others are disabled too, or the browser would validate them unseen.
function update() {
  const chosen = { source: source(), kind: $("kind").value };
  for (const part of form.querySelectorAll("[data-source], [data-kind]")) {
    part.hidden = Object.entries(part.dataset).some(([name, list]) => !list.split(" ").includes(chosen[name]));
    for (const input of part.querySelectorAll("input")) input.disabled = part.hidden;
  }
  if (!model()) return;
  const sampler = samplers.find(({ name }) => name === $("sampler").value);
  $("model-note").textContent = `${model().description} (${model().shape.join(" × ")})`;
  $("share").textContent = number("m") ? `${((100 * number("m")) / pixels()).toFixed(1)}% of ${pixels()}` : "";
  $("sampler-note").textContent = sampler.description;
  $("steps").placeholder = sampler.parameters.properties.steps.default ?? "";
}

function chosenFile(id, what) {
  const [file] = $(id).files;
  if (!file) throw new Error(`Choose ${what} first.`);
  return file;
}

async function describeOperator() {
  const kind = $("kind").value;
  const sensing = { kind, seed: number("seed"), layout: source() === "file" ? $("layout").value : undefined };
  if (kind === "downsample") sensing.factor = Number($("factor").value);
  if (kind === "matrix") sensing.id = (await post("matrices", chosenFile("matrix", "a matrix"), "application/x-npy")).id;
  return sensing;
}

async function buildRequest() {
  const request = {
    model: $("model").value,
    sampler: { name: $("sampler").value, steps: number("steps") },
    refine: $("refine").checked ? "auto" : "none",
    seed: crypto.getRandomValues(new Uint32Array(1))[0],
    sensing: await describeOperator(),
  };
  if (source() === "file") {
    const file = chosenFile("file", "a file of measurements");
    const { measurements } = await post("measurements", {
      name: file.name,
      content: await base64(file),
      variable: $("variable").value || undefined,
      images_in: $("images-in").value || undefined,
    });
    return [{ ...request, noise_std: number("declared"), pixel_range: JSON.parse($("range").value), measurements }];
  }
  const picture = await base64(source() === "draw" ? await pad.picture() : chosenFile("picture", "a picture"));
  const shared = { model: request.model, sensing: request.sensing, noise_std: number("noise") };
  const { measurements, image } = await post("simulate", { ...shared, picture, m: number("m") });
  return [{ ...request, ...shared, measurements }, image];
}

async function showImage(index) {
  const now = shown;
  view.showImage(now.result, index, now.truth);
  const answer = await call(`jobs/${now.id}/image.png?view=draws&image=${index}`);
  const row = await createImageBitmap(await answer.blob());
  if (shown === now && $("image").selectedIndex === index) view.showDraws(row, now.shape);
}

async function run() {
  shown = null;
  view.reset();
  $("status").textContent = "preparing";
  $("outcome").scrollIntoView({ block: "nearest" });
  const { shape } = model();
  const [request, truth] = await buildRequest();
  view.showTruth(truth);
  $("request").textContent = asCurl(request);
  $("copy").textContent = "Copy";
  $("request-box").hidden = false;
  running = await post("reconstruct", request);
  $("cancel").hidden = false;
  const job = await follow(running, view.showProgress);
  if (job.status === "failed") throw new Error(job.error);
  if (job.status === "canceled") return "Canceled";
  shown = { id: job.id, result: await get(`jobs/${job.id}/result`), truth, shape };
  view.showResult(shown.result);
  await showImage(0);
  return `Done in ${job.timings.run_seconds.toFixed(1)} s`;
}

async function submit(event) {
  event.preventDefault();
  if (busy) return;
  // A disabled button would lose the keyboard's focus.
  $("run").ariaDisabled = busy = true;
  let outcome = "Failed";
  try {
    outcome = await run();
  } finally {
    $("status").textContent = outcome;
    $("run").ariaDisabled = busy = false;
    if (document.activeElement === $("cancel")) $("run").focus();
    $("cancel").hidden = true;
  }
}

function drop(event) {
  const [file] = event.dataTransfer.files;
  if (!file) return;
  event.preventDefault();
  if (event.target === $("matrix")) return void ($("matrix").files = event.dataTransfer.files);
  form.elements.source.value = file.type.startsWith("image/") ? "picture" : "file";
  $(source()).files = event.dataTransfer.files;
  update();
}

async function copy() {
  getSelection().selectAllChildren($("request"));
  // Browsers offer the clipboard only over HTTPS and on localhost.
  if (!navigator.clipboard) return void ($("copy").textContent = "Selected: now copy");
  await navigator.clipboard.writeText($("request").textContent);
  $("copy").textContent = "Copied";
}

async function unlock(event) {
  event.preventDefault();
  useKey($("key").value);
  await load();
  $("model").focus();
}

form.addEventListener("submit", guarded(submit));
form.addEventListener("input", update);
$("model").addEventListener("change", suitModel);
$("clear").addEventListener("click", () => pad.clear());
$("cancel").addEventListener("click", guarded(() => call(`jobs/${running.id}?only=cancel`, { method: "DELETE" })));
$("image").addEventListener("change", guarded(() => showImage($("image").selectedIndex)));
$("copy").addEventListener("click", guarded(copy));
$("unlock").addEventListener("submit", guarded(unlock));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", drop);
update();
await guarded(load)();
