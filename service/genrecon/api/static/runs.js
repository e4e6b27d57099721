// The runs of this browser, each with its job as last seen, and their list on the page.

import { $, element } from "./dom.js";
import { call, get, isLive } from "./service.js";
import * as store from "./store.js";

const MONTH = 30 * 24 * 3600 * 1000;

export const kept = new Map();
export const jobs = new Map();

// A run stays unlisted unless the server shows its job to this key.
export async function load() {
  const stored = await store.all();
  kept.clear();
  await Promise.all(
    stored.map(async (run) => {
      try {
        jobs.set(run.id, await get(`jobs/${run.id}`));
        kept.set(run.id, run);
      } catch (error) {
        if (error.status !== 404 && error.status !== 410) throw error;
        if (error.status === 410 || Date.now() - run.created > MONTH) await store.forget(run.id);
      }
    }),
  );
}

export function keep(run, job = jobs.get(run.id)) {
  kept.set(run.id, run);
  jobs.set(run.id, job);
  return store.save(run);
}

// A link may name a job that was started elsewhere.
export async function find(id, signal) {
  const job = await get(`jobs/${encodeURIComponent(id)}`, { signal });
  const created = Date.parse(job.timings.created_at);
  jobs.set(id, job);
  if (!kept.has(id)) await keep({ id, created, caption: `${job.model}, job ${id.slice(0, 8)}`, remarks: [], truth: [] });
  return kept.get(id);
}

export async function refresh() {
  for (const [id, job] of jobs) if (kept.has(id) && isLive(job)) jobs.set(id, await get(`jobs/${id}`));
}

export async function remove(id) {
  // The first call only cancels a job that is still live.
  for (let left = 2, gone = false; left-- && !gone; ) {
    gone = await call(`jobs/${id}`, { method: "DELETE" }).then(
      ({ body }) => body.size === 0,
      (error) => ([404, 410].includes(error.status) ? true : Promise.reject(error)),
    );
  }
  kept.delete(id);
  await store.forget(id);
}

let listed = "";

export function list(chosen, compared) {
  const newest = [...kept.values()].sort((a, b) => b.created - a.created);
  const state = JSON.stringify([chosen, compared, newest.map(({ id, caption }) => [id, caption, jobs.get(id).status])]);
  // Rebuilding the list takes the keyboard's focus from it.
  if (state === listed) return;
  listed = state;
  $("history").hidden = !newest.length;
  $("runs").replaceChildren(
    ...newest.map(({ id, caption, created }) => {
      const { status } = jobs.get(id);
      const link = element("a", { href: `#run=${id}`, ariaCurrent: id === chosen ? "true" : null }, caption);
      const note = element("span", { className: "hint" }, `${new Date(created).toLocaleString()}, ${status}`);
      const href = id === compared ? `#run=${chosen}` : `#run=${chosen}&with=${id}`;
      const compare = element("a", { href, hidden: !chosen || id === chosen || status !== "succeeded" }, id === compared ? "Stop comparing" : "Compare");
      return element("li", {}, element("div", {}, link, note), compare, element("button", { type: "button", value: id }, "Delete"));
    }),
  );
}
