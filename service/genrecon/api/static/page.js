// Ties the parts together: from the form to a run, and from the address to the run that it names.

import { $, element, say, showError } from "./dom.js";
import { adopt, receive } from "./drop.js";
import * as form from "./form.js";
import { Pad } from "./pad.js";
import * as result from "./result.js";
import * as runs from "./runs.js";
import { call, connection, follow, get, hasKey, isLive, pause, post, useKey } from "./service.js";
import * as viewer from "./viewer.js";

const SAVED = { png: ["image.png"], tif: ["image.tif"], npz: ["result", { Accept: "application/x-npz" }] };

const pad = new Pad($("pad"), await get("static/digits.json"));
const photograph = new File([(await call("static/photograph.jpg")).body], "Grace Hopper.jpg");

// `viewing` is aborted when the page turns to something else, `choosing` when it turns to another image of the run.
let viewing = new AbortController();
let choosing = new AbortController();
let preparing = null;
let shown = null;
let isReady = false;
const previews = new WeakMap();

const chosenPicture = () => $("picture").files[0] ?? photograph;
const address = () => new URLSearchParams(location.hash.slice(1));
const listRuns = () => runs.list(address().get("run"), address().get("with"));
const asBlobs = (pictures) =>
  pictures.map(({ png, ...levels }) => {
    const bytes = Uint8Array.from(atob(png.replaceAll("-", "+").replaceAll("_", "/")), (sign) => sign.charCodeAt(0));
    return { ...levels, png: new Blob([bytes], { type: "image/png" }) };
  });

// Wraps an event handler, so that whatever goes wrong is shown.
const guarded = (handler) => async (event) => {
  try {
    await handler(event);
  } catch (error) {
    if (error.name === "AbortError") return;
    if (error.status !== 401) return showError(error.status ? form.inOwnWords(error.message) : error.message);
    isReady = false;
    showError(hasKey() || $("key").value ? "The server does not accept this key." : "");
    say("Waiting for a key");
    $("unlock").hidden = false;
    $("key").focus();
  }
};

async function load() {
  let models;
  while (!(models = await get("models")).length) {
    say("Waiting for a worker to report its models");
    await pause(1000);
  }
  form.offer(models, await get("samplers"));
  await runs.load();
  isReady = $("unlock").hidden = true;
}

function turn() {
  viewing.abort();
  viewing = new AbortController();
  shown = null;
  showError("");
  result.clear();
  listRuns();
  $("cancel").hidden = !preparing;
  return viewing.signal;
}

async function navigate() {
  const signal = turn();
  const id = address().get("run");
  say(id ? "Loading" : "Ready");
  if (!id) return preview(signal);
  const run = await runs.find(id, signal).catch((error) => {
    if (error.status !== 404 && error.status !== 410) throw error;
    say("Ready");
    throw new Error("The server has no such run: it has expired or was deleted, or it belongs to another key.");
  });
  signal.throwIfAborted();
  shown = { run };
  result.showRun(run);
  await result.showKept(run, 0, signal);
  if (run.request && !run.linear) guarded(() => addLinear(run, signal))();
  const job = await follow(runs.jobs.get(id), showJob, signal);
  if (job.status === "failed") showError(form.inOwnWords(job.error));
  if (job.status !== "succeeded") {
    // This also stops the server's work on the linear estimate.
    viewing.abort();
    if (!run.linear) viewer.hide("linear");
    return say(job.status === "failed" ? "Failed" : "Canceled");
  }
  shown = { run, job, summary: await get(`jobs/${id}/summary`, { signal }) };
  result.showSummary(run, shown.summary);
  await showImage();
  say(`Done in ${job.timings.run_seconds.toFixed(1)} s`);
}

async function preview(signal) {
  const file = chosenPicture();
  // The server reads more formats than a browser does.
  if (!previews.has(file)) previews.set(file, await viewer.decode({ png: file }).catch(() => null));
  if (signal.aborted || file !== chosenPicture()) return;
  const picture = previews.get(file);
  const size = picture ? `${picture.canvas.width} × ${picture.canvas.height}` : "shown once it has been measured";
  if (form.source() === "picture") viewer.show("truth", picture, `${file.name}, ${size}`, "To be measured");
  else viewer.hide("truth");
  viewer.show("estimate", null, "from the measurements alone");
}

function showJob(job) {
  runs.jobs.set(job.id, job);
  listRuns();
  result.showProgress(job);
  if (!connection.waiting.size) say(isLive(job) ? (job.note ?? `${job.status[0].toUpperCase()}${job.status.slice(1)}`) : "Loading");
  if (!isLive(job) && document.activeElement === $("cancel")) $("run").focus();
  $("cancel").hidden = !isLive(job) && !preparing;
}

async function addLinear(run, signal) {
  try {
    run.linear = asBlobs(await post("least-squares", run.request, { signal }));
  } catch (error) {
    if (error.status !== 422) throw error;
    Object.assign(run, { linear: [], noLinear: form.inOwnWords(error.message) });
  }
  await runs.keep(run);
  await result.showKept(run, Math.max(0, $("image").selectedIndex), signal);
}

async function showImage() {
  choosing.abort();
  choosing = new AbortController();
  const signal = AbortSignal.any([viewing.signal, choosing.signal]);
  const [{ run, job, summary }, index, other] = [shown, $("image").selectedIndex, address().get("with")];
  await Promise.all([result.showKept(run, index, signal), result.showImage(run, job, summary, index, signal)]);
  if (!other) return;
  try {
    await result.showOther(await runs.find(other, signal), index, signal);
  } catch (error) {
    if (![404, 409, 410, 422].includes(error.status)) throw error;
    viewer.show("other", null, "it is gone, or has no such image");
  }
}

function captionOf(body) {
  const { sensing, model, effort, sampler, noise_std } = body.request;
  const amount = body.m ? `m = ${body.m}` : body.ratio && `${Number((100 * body.ratio).toPrecision(3))}%`;
  const detail = amount ?? (sensing.factor && `× ${sensing.factor}`) ?? (typeof sensing.angles === "number" && `${sensing.angles} views`);
  const parts = [[sensing.kind, detail].filter(Boolean).join(" "), noise_std && `σ ${noise_std}`, model, sampler?.name, effort];
  return `${(body.picture ?? body.measurements).name}: ${parts.filter(Boolean).join(", ")}`;
}

async function start(signal) {
  const body = await form.read();
  if (form.source() === "draw") body.picture = await form.encoded(new File([await pad.picture()], "drawing.png"));
  if (form.source() === "picture") body.picture ??= await form.encoded(photograph);
  if (!body.picture && !body.measurements) throw new Error("Choose a file of measurements first.");
  const prepared = await post("prepare", body, { signal });
  const request = new Blob([JSON.stringify(prepared.request)], { type: "application/json" });
  // With this key, sending it again after a lost answer makes no second job.
  const headers = { "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  const job = await post("reconstruct", request, { headers });
  // Breaking off that call could leave a job that nobody knows of.
  if (signal.aborted) await post(`jobs/${job.id}/cancel`);
  const run = { id: job.id, created: Date.now(), caption: captionOf(body), request, remarks: prepared.remarks, truth: asBlobs(prepared.truth) };
  await runs.keep(run, job).finally(() => (location.hash = `run=${job.id}`));
  $("outcome").scrollIntoView({ block: "nearest" });
}

async function submit(event) {
  event.preventDefault();
  if (preparing || !isReady) return;
  preparing = new AbortController();
  // A disabled button would lose the keyboard's focus.
  $("run").ariaDisabled = true;
  leave();
  say("Preparing");
  try {
    await start(preparing.signal);
  } catch (error) {
    say(error.name === "AbortError" ? "Canceled" : "Not started");
    throw error;
  } finally {
    preparing = $("run").ariaDisabled = null;
    $("cancel").hidden = true;
  }
}

// Turns from a run, which goes on and stays in the list, to the input.
function leave() {
  if (location.hash) history.pushState(null, "", location.pathname);
  guarded(navigate)();
}

async function cancel() {
  if (preparing) preparing.abort();
  else await post(`jobs/${shown.run.id}/cancel`);
}

async function save({ target }) {
  const ending = target.dataset.save;
  if (!ending) return;
  const [{ run }, [path, headers] = []] = [shown, SAVED[ending]];
  const file = path ? (await call(`jobs/${run.id}/${path}`, { headers })).body : run.request;
  const href = URL.createObjectURL(file);
  element("a", { href, download: result.fileName(run, ending) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function rename() {
  shown.run.caption = $("caption").value.trim() || shown.run.caption;
  await runs.keep(shown.run);
  listRuns();
}

async function remove({ target }) {
  if (target.tagName !== "BUTTON" || !confirm(`Delete “${runs.kept.get(target.value).caption}” and its result?`)) return;
  if (address().get("run") === target.value) leave();
  else if (address().get("with") === target.value) location.hash = `run=${address().get("run")}`;
  await runs.remove(target.value);
  listRuns();
}

async function drop(event) {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  const files = [...event.dataTransfer.files];
  leave();
  say(await receive(files, event.target));
}

async function unlock(event) {
  event.preventDefault();
  useKey($("key").value);
  await load();
  $("model").focus();
  await navigate();
}

let before = null;
connection.addEventListener("change", () => {
  const [reason] = connection.waiting.values();
  const isWaiting = $("status").textContent.startsWith("Trying again");
  if (reason && !isWaiting) before = $("status").textContent;
  if (reason || isWaiting) say(reason ? `Trying again: ${reason}` : before);
});
$("form").addEventListener("submit", guarded(submit));
$("form").addEventListener("input", guarded(() => !address().has("run") && preview(viewing.signal)));
$("picture").addEventListener("change", leave);
$("measurements").addEventListener("change", guarded(() => adopt($("measurements").files[0])));
$("clear").addEventListener("click", () => pad.clear());
$("cancel").addEventListener("click", guarded(cancel));
$("image").addEventListener("change", guarded(showImage));
$("caption").addEventListener("change", guarded(rename));
$("saving").addEventListener("click", guarded(save));
$("runs").addEventListener("click", guarded(remove));
$("unlock").addEventListener("submit", guarded(unlock));
document.addEventListener("dragover", (event) => event.preventDefault());
document.addEventListener("drop", guarded(drop));
window.addEventListener("hashchange", guarded(() => isReady && navigate()));
guarded(() => load().then(navigate))();
// Keeps the list true for runs that go on unwatched.
for (;;) {
  await pause(2000);
  if (isReady) await guarded(() => runs.refresh().then(listRuns))();
}
