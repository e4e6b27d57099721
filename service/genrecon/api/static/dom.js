// Whatever comes from the server or from a file goes into the page through here, as text.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function say(words) {
  // Screen readers say this line each time that it is written.
  if ($("status").textContent !== words) $("status").textContent = words;
}

export function showError(message) {
  $("error").textContent = message;
  $("error").hidden = !message;
}

export const short = (value) => (value == null ? "–" : String(Number(value.toPrecision(3))));
