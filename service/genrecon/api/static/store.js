// What this browser keeps of each run beside the server's job: the caption, the request, the truth and the linear estimate.

const done = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(new Error(`This browser cannot keep runs: ${request.error.message}`));
  });

const opening = indexedDB.open("genrecon", 1);
opening.onupgradeneeded = () => opening.result.createObjectStore("runs", { keyPath: "id" });
const database = done(opening);

async function change(edit) {
  const transaction = (await database).transaction("runs", "readwrite");
  edit(transaction.objectStore("runs"));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(new Error(`This browser cannot keep the run: ${transaction.error.message}`));
  });
}

export const all = async () => done((await database).transaction("runs").objectStore("runs").getAll());
export const save = (run) => change((runs) => runs.put(run));
export const forget = (id) => change((runs) => runs.delete(id));
