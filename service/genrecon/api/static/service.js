// Calls to the API. Paths are relative, so the page also works behind a proxy's prefix.

const PASSING = ["busy", "no_redis", "no_worker", "incomplete"];
const LONGEST_PAUSE = 4000;

// Sends "change" when `waiting`, the reasons for which calls are being repeated, changes.
export const connection = Object.assign(new EventTarget(), { waiting: new Map() });

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasKey = () => Boolean(sessionStorage.getItem("key"));

export function useKey(value) {
  if (!/^[ -~]*$/.test(value)) throw new Refusal(401, "The key holds a character that no key has.");
  sessionStorage.setItem("key", value.trim());
}

export function pause(milliseconds, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const stop = () => reject(signal.reason);
    signal?.addEventListener("abort", stop, { once: true });
    setTimeout(() => resolve(signal?.removeEventListener("abort", stop)), milliseconds);
  });
}

// Resolves to the whole answer, or to the reason for which the call is worth repeating.
async function attempt(path, options) {
  const key = hasKey() ? { Authorization: `Bearer ${sessionStorage.getItem("key")}` } : {};
  let answer, body;
  try {
    answer = await fetch(path, { ...options, headers: { ...options.headers, ...key } });
    body = await answer.blob();
  } catch {
    options.signal?.throwIfAborted();
    return { reason: "the server cannot be reached" };
  }
  if (answer.ok) return { body, headers: answer.headers };
  const problem = await new Response(body).json().catch(() => ({}));
  const reason = problem.detail ?? `the server answered ${answer.status}`;
  // An error without a code is a proxy's.
  if (problem.code ? PASSING.includes(problem.code) : answer.status >= 500) return { reason };
  throw new Refusal(answer.status, reason);
}

// Every call of the page is safe to repeat, so a lost network or a restart of the server is waited out.
export async function call(path, options = {}) {
  const ticket = Symbol();
  try {
    for (let wait = 250; ; wait = Math.min(2 * wait, LONGEST_PAUSE)) {
      const answer = await attempt(path, options);
      if (!answer.reason) return answer;
      connection.waiting.set(ticket, answer.reason);
      connection.dispatchEvent(new Event("change"));
      await pause(wait, options.signal);
    }
  } finally {
    if (connection.waiting.delete(ticket)) connection.dispatchEvent(new Event("change"));
  }
}

// Seeds may have 64 bits, which a number cannot hold, so long whole numbers keep their digits.
export const exactly = (digits) => (Number.isSafeInteger(Number(digits)) ? Number(digits) : JSON.rawJSON(digits));
export const parse = (text) =>
  JSON.parse(text, (_, value, context) => (/^\d{16,}$/.test(context?.source) ? exactly(context.source) : value));

export async function get(path, options = {}) {
  const text = await (await call(path, options)).body.text();
  options.signal?.throwIfAborted();
  return parse(text);
}

export function post(path, content, { headers, signal } = {}) {
  const body = content instanceof Blob ? content : JSON.stringify(content);
  return get(path, { method: "POST", headers: { "Content-Type": "application/json", ...headers }, body, signal });
}

export const isLive = (job) => job.status === "queued" || job.status === "running";

// Polls, because EventSource cannot send a key.
export async function follow(job, onChange, signal) {
  for (onChange(job); isLive(job); onChange(job)) {
    job = await get(`jobs/${job.id}`, { headers: { Prefer: "wait=0.3" }, signal });
  }
  return job;
}

export function asCurl(fileName) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl ${quoted(new URL("reconstruct", document.baseURI).href)} -H 'Prefer: wait=60'`,
    ...(hasKey() ? ['-H "Authorization: Bearer $GENRECON_API_KEY"'] : []),
    `-H 'Content-Type: application/json' --data-binary ${quoted(`@${fileName}`)}`,
  ].join(" \\\n  ");
}
