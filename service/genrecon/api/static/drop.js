// Decides what each dropped or chosen file is for. A file that finds no place is named, never lost.

import { $ } from "./dom.js";
import { choose, fill, labelOf, setFile, source } from "./form.js";
import { parse } from "./service.js";

const ARRAYS = [...document.querySelectorAll("[data-usual]")];
const KINDS = { matrix: "matrix", mask: "mask", kernel: "convolution", angles: "radon", coils: "fourier", indices: "mask" };

const kindsOf = (input) => input.closest("[data-kind]").dataset.kind.split(" ");

// The field that a file's name points to, such as A.npy or psf_2.tif.
function byName(file) {
  const words = file.name.toLowerCase().replace(/\.\w+$/, "").split(/[^a-z]+/).filter(Boolean);
  const usual = (input) => input.dataset.usual.split(" ");
  return ARRAYS.find((input) => usual(input).some((name) => words.includes(name) && (name.length > 1 || words.length === 1)));
}

// A .json file of measurements may be a whole request.
export async function adopt(file) {
  if (!/\.json$/i.test(file?.name)) return;
  const request = await file.text().then(parse).catch(() => null);
  if (request?.sensing?.kind) fill(request);
}

export async function receive(files, target) {
  const places = new Map();
  // A lone file that lands on or just beside a field is meant for it.
  const aimed = target.closest?.(".file, .fields")?.querySelector("[type=file]:enabled");
  const measured = () => source() === "file" && (files.length > 1 || !$("measurements").value || aimed === $("measurements"));
  const main = (file) => $(file.type.startsWith("image/") && !measured() ? "picture" : "measurements");
  const strays = [];
  for (const file of files) {
    const input = files.length === 1 && aimed && aimed !== $("picture") ? aimed : (byName(file) ?? main(file));
    const isTaken = ARRAYS.includes(input) ? places.has(input) : places.has($("picture")) || places.has($("measurements"));
    if (isTaken) strays.push(file.name);
    else places.set(input, file);
  }
  const report = [...places].map(([input, { name }]) => `${labelOf(input)}: ${name}${input.value ? ` in place of ${input.files[0].name}` : ""}`);
  // In the order of the form, so that coil maps outrank a mask in choosing the operator.
  for (const input of [$("picture"), $("measurements"), ...ARRAYS].filter((each) => places.has(each))) {
    setFile(input, places.get(input));
    if (input === $("picture")) choose({ source: "picture" });
    else if (input === $("measurements")) choose({ source: "file" });
    else if (!kindsOf(input).includes($("kind").value)) choose({ kind: KINDS[input.id] });
    if (input === $("measurements")) await adopt(places.get(input));
  }
  const unused = [...strays, ...[...places].filter(([input]) => input.disabled).map(([, file]) => file.name)];
  if (unused.length) throw new Error(`Not used: ${unused.join(", ")}. Choose the operator, and drop each file on its field.`);
  return report.join("; ");
}
