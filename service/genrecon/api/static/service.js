// Calls to the API. Paths are relative, so the page also works behind a proxy's prefix.

let key = "";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const hasKey = () => key !== "";

export function useKey(value) {
  if (!/^[ -~]*$/.test(value)) throw new Refusal(401, "The key holds a character that no key has.");
  key = value.trim();
}

export async function call(path, { method = "GET", headers = {}, body } = {}) {
  const all = hasKey() ? { ...headers, Authorization: `Bearer ${key}` } : headers;
  const answer = await fetch(path, { method, headers: all, body }).catch(() => {
    throw new Refusal(503, "The server cannot be reached.");
  });
  if (answer.ok) return answer;
  const problem = await answer.json().catch(() => ({}));
  throw new Refusal(answer.status, problem.detail ?? `The server answered ${answer.status}.`);
}

export const get = async (path, headers) => (await call(path, { headers })).json();

export async function post(path, body, type = "application/json") {
  const content = body instanceof Blob ? body : JSON.stringify(body);
  return (await call(path, { method: "POST", headers: { "Content-Type": type }, body: content })).json();
}

export function base64(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(",")[1] ?? "");
    reader.onerror = () => reject(new Error("The file cannot be read; choose it again."));
    reader.readAsDataURL(blob);
  });
}

// Polls, because EventSource cannot send a key. A job outlives a restart of the server, so that is waited out.
export async function follow(job, onChange) {
  const started = Date.now();
  let faults = 0;
  while (job.status === "queued" || job.status === "running") {
    onChange(job);
    try {
      job = await get(`jobs/${job.id}`, { Prefer: `wait=${Date.now() - started < 5000 ? 0.05 : 0.5}` });
      faults = 0;
    } catch (error) {
      if (![502, 503, 504].includes(error.status) || ++faults > 60) throw error;
      job = { ...job, note: "waiting for the server" };
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  }
  return job;
}

export function asCurl(request) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const { measurements, ...recipe } = request;
  const lines = [
    `curl ${quoted(new URL("reconstruct", document.baseURI).href)} -H 'Prefer: wait=60'`,
    ...(hasKey() ? ['-H "Authorization: Bearer $GENRECON_API_KEY"'] : []),
    "-H 'Content-Type: application/json' --data-binary @- <<'JSON'",
  ];
  // The body goes through standard input: as an argument it could be too long for the shell.
  return `${lines.join(" \\\n  ")}\n${JSON.stringify({ ...recipe, measurements })}\nJSON\n`;
}
