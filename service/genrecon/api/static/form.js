// The form: which controls apply, the body that they make, and the way back from a saved request.

import { $, element } from "./dom.js";
import { exactly, parse } from "./service.js";

const form = $("form");
// A file that holds several arrays or columns needs a name, so each file's field gets a second one.
for (const input of form.querySelectorAll("[type=file]")) {
  const name = element("input", { id: `${input.id}-name`, name: `${input.name}.variable`, placeholder: "automatic" });
  const remove = element("button", { type: "button" }, "Remove");
  remove.addEventListener("click", () => setFile(input));
  input.parentElement.after(element("div", { className: "chosen" }, element("label", {}, element("span", {}, "Array or column"), name), remove));
}
const controls = [...form.elements].filter(({ name }) => name && name !== "source");
const touched = new Set();
let models = [];
let samplers = [];

export const source = () => form.elements.source.value;
export const labelOf = (control) => control.closest("label").querySelector("span").textContent;
export const samplerNamed = (wanted) => samplers.find(({ name }) => name === wanted);
const model = () => models.find(({ name }) => name === $("model").value);

const numbers = (text) => text.split(/[\s,x×]+/).map(Number);
const READERS = {
  numbers,
  sides: (text) => (numbers(text).length === 1 ? Number(text) : numbers(text)),
  shape: (text) => (numbers(text).length === 2 ? [1, ...numbers(text)] : numbers(text)),
  level: (text) => (text === "auto" ? text : Number(text)),
  whole: (text) => (/^(0|[1-9]\d*)$/.test(text) ? exactly(text) : NaN),
  json: parse,
};

export function offer(newModels, newSamplers) {
  [models, samplers] = [newModels, newSamplers];
  const options = (list) => list.map(({ name }) => new Option(name));
  for (const [select, all] of [[$("model"), options(models)], [$("sampler"), [new Option("automatic", ""), ...options(samplers)]]]) {
    const chosen = select.value;
    select.replaceChildren(...all);
    if (all.some(({ value }) => value === chosen)) select.value = chosen;
  }
  update();
}

// What suits the other choices, for a control that the user has not set.
function suggest(id, value) {
  if (touched.has(id)) return;
  $(id)[$(id).type === "checkbox" ? "checked" : "value"] = value;
}

function update() {
  const [chosen, kind] = [source(), $("kind").value];
  const usual = chosen === "draw" ? "mnist-vae" : "natural";
  if (models.some(({ name }) => name === usual)) suggest("model", usual);
  const simulated = chosen !== "file";
  suggest("as-digit", $("model").value.startsWith("mnist"));
  suggest("block", simulated && !model()?.shape && ["gaussian", "bernoulli"].includes(kind) ? 32 : "");
  suggest("seed", simulated ? 7 : "");
  suggest("views", simulated ? 30 : "");
  $("noise").placeholder = simulated ? "none is added" : "estimate it";
  $("model-note").textContent = [model()?.description, model()?.shape?.join(" × ")].filter(Boolean).join(" ");
  $("sampler-note").textContent = samplerNamed($("sampler").value)?.description ?? "";

  const applies = ({ dataset }) =>
    Object.entries({ source: chosen, kind }).every(([name, value]) => dataset[name]?.split(" ").includes(value) ?? true);
  const isGiven = (id) => $(id).value && applies($(id).closest("[data-kind]"));
  for (const part of form.querySelectorAll("[data-source], [data-kind]")) {
    part.hidden = !applies(part) || Boolean(part.dataset.unless?.split(" ").some(isGiven));
  }
  if (kind === "hadamard") $("seed").parentElement.hidden = $("order").value !== "random";
  for (const part of form.querySelectorAll(".chosen")) {
    const [file] = part.parentElement.querySelector("[type=file]").files;
    part.hidden = !file;
    part.querySelector("label").hidden = !file || file.type.startsWith("image/") || file.name.endsWith(".npy");
  }
  // Hidden controls are disabled too, or the browser would validate them unseen.
  for (const control of controls) control.disabled = Boolean(control.closest("[hidden]"));
}

export function choose({ source: chosen, kind }) {
  if (chosen) form.elements.source.value = chosen;
  if (kind) $("kind").value = kind;
  form.dispatchEvent(new Event("input"));
}

export function setFile(input, file) {
  const list = new DataTransfer();
  if (file) list.items.add(file);
  input.files = list.files;
  $(`${input.id}-name`).value = "";
  form.dispatchEvent(new Event("input"));
}

export function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, content: reader.result.split(",")[1] ?? "" });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read; choose it again.`));
    reader.readAsDataURL(file);
  });
}

async function valueOf(control) {
  if (control.type === "file") return control.files[0] && encoded(control.files[0]);
  if (control.type === "checkbox") return control.checked || undefined;
  const text = control.value.trim();
  if (!text) return undefined;
  const value = control.type === "number" ? control.valueAsNumber : (READERS[control.dataset.type] ?? String)(text);
  if ([value].flat().some(Number.isNaN)) throw new Error(`“${labelOf(control)}” cannot be ${text}; give numbers.`);
  return value;
}

const isObject = (value) => value?.constructor === Object;

// The object that holds the last name of a dotted path, and that name.
function place(root, path) {
  const names = path.split(".");
  return [names.slice(0, -1).reduce((parent, name) => (isObject(parent[name]) ? parent[name] : (parent[name] = {})), root), names.at(-1)];
}

function otherFields() {
  try {
    const fields = parse($("others").value.trim() || "{}");
    if (!isObject(fields)) throw new Error("it has no braces");
    // The saved fields of one operator or sampler mean nothing to another.
    if (fields.sensing?.kind && fields.sensing.kind !== $("kind").value) delete fields.sensing;
    if (fields.sampler?.name && fields.sampler.name !== $("sampler").value) delete fields.sampler;
    return fields;
  } catch (error) {
    throw new Error(`“Other fields” must be a JSON object (${error.message}).`);
  }
}

// The body of POST /prepare.
export async function read() {
  const body = { request: otherFields() };
  for (const control of controls.filter(({ disabled }) => !disabled)) {
    const value = await valueOf(control);
    if (value === undefined) continue;
    const [parent, name] = place(body, control.name);
    parent[name] = value;
  }
  return body;
}

// Returns whether the control can hold the value.
function write(control, value) {
  touched.add(control.id);
  if (control.type === "checkbox") {
    control.checked = value;
    return true;
  }
  const text = value.rawJSON ?? [value].flat().join(" ");
  control.value = control.type === "number" && Array.isArray(value) ? "" : text;
  return control.value === text;
}

function reset(control) {
  touched.delete(control.id);
  if (control.options) control.selectedIndex = 0;
  else Object.assign(control, { checked: false, value: control.defaultValue });
}

// Fields that have no control, or that their control cannot hold, go to “Other fields”.
export function fill({ measurements, ...request }) {
  const rest = { request: parse(JSON.stringify({ model: $("model").value, effort: $("effort").value, ...request })) };
  for (const control of controls.filter(({ name }) => name.startsWith("request."))) {
    const [parent, name] = place(rest, control.name);
    if (parent[name] == null) reset(control);
    if (parent[name] == null || write(control, parent[name])) delete parent[name];
  }
  for (const [part, tag] of [["sensing", "kind"], ["sampler", "name"]]) {
    if (Object.keys(rest.request[part]).length) rest.request[part][tag] = request[part][tag];
    else delete rest.request[part];
  }
  $("others").value = Object.keys(rest.request).length ? JSON.stringify(rest.request) : "";
  $("more").open ||= Boolean($("others").value);
  update();
}

// The server's messages name a request's fields and the command line's options. These are the page's words for them.
export function inOwnWords(message) {
  const labels = new Map([["--variable", "Array or column"]]);
  for (const control of controls) {
    const path = control.name.replace(/^request\./, "");
    const names = [path, `--${path.split(".").at(-1).replaceAll("_", "-")}`, ...(control.dataset.alias?.split(" ") ?? [])];
    for (const name of names) if (!control.disabled || !labels.has(name)) labels.set(name, labelOf(control));
  }
  const names = /--set (\S+?)=|(?<![\w./-])(?:--[a-z-]+|(?:request\.)?(?:sensing|sampler)(?:\.[\w-]+)+|[a-z]+(?:_[a-z]+)+(?![\w-]|\.\w))|(?<=^|; )[a-z]+(?=[.:]\d*:? )/g;
  return message.replace(names, (found, set) => {
    // A path may have the kind of operator or sampler in its middle, and an index at its end.
    const parts = (set ?? found).replace(/^request\./, "").split(".");
    const label = [parts.join("."), `${parts[0]}.${parts[2]}`, `${parts[0]}.${parts[1]}`].map((name) => labels.get(name)).find(Boolean);
    if (label) return `“${label}”${set ? " as " : ""}`;
    return parts.length > 1 ? `${parts[0]}.${parts.at(-1)} (under “Other fields”)` : found;
  });
}

form.addEventListener("input", ({ target }) => {
  touched.add(target.id);
  update();
});
// The browser cannot point at a control inside a closed section.
form.addEventListener("invalid", ({ target }) => target.closest("details")?.setAttribute("open", ""), true);
update();
