// Sends every edit to the server. Until the server has it, an edit also lives in the browser's
// storage, so that it outlasts a closed tab while the server is down.

const RETRY_MS = 1000;

export class Saver {
  #waiting = new Map(); // by photo: { revision, edit }
  #sending = null;

  /** `listener` has `saved(photo)`, `conflict(photo, edit)`, `refused(id, why)` and `status(text, failing)`. */
  constructor(file, listener) {
    this.file = file;
    this.prefix = `unsaved ${file} `;
    this.listener = listener;
    for (const key of Object.keys(localStorage).filter((key) => key.startsWith(this.prefix))) {
      this.#waiting.set(key.slice(this.prefix.length), JSON.parse(localStorage.getItem(key)));
    }
    addEventListener("beforeunload", (event) => this.#waiting.size && event.preventDefault());
  }

  /** `edit` is { boxes, tags }, or null to make the photo unchecked. */
  save(id, revision, edit) {
    this.#keep(id, { revision: this.#waiting.get(id)?.revision ?? revision, edit });
    this.flush();
  }

  unsaved(id) {
    return this.#waiting.get(id);
  }

  /** Resolves when the server has everything. */
  flush() {
    this.#sending ??= this.#sendAll().finally(() => (this.#sending = null));
    return this.#sending;
  }

  #keep(id, entry) {
    this.#waiting.set(id, entry);
    localStorage.setItem(this.prefix + id, JSON.stringify(entry));
  }

  #forget(id) {
    this.#waiting.delete(id);
    localStorage.removeItem(this.prefix + id);
  }

  async #sendAll() {
    if (this.#waiting.size) this.listener.status("Saving…", false);
    while (this.#waiting.size) {
      try {
        await this.#send(...this.#waiting.entries().next().value);
        if (!this.#waiting.size) this.listener.status("Saved", false);
      } catch (error) {
        const why = error instanceof TypeError ? "the server is not running" : error.message;
        this.listener.status(`Not saved yet: ${why}. Trying again…`, true);
        await new Promise((resume) => setTimeout(resume, RETRY_MS));
      }
    }
  }

  async #send(id, entry) {
    const response = await fetch(`api/photos/${id}`, {
      method: "PUT",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ ...entry, file: this.file }),
    });
    const answer = await response.json();
    const latest = this.#waiting.get(id);
    if (response.status === 409) {
      this.#forget(id);
      this.listener.conflict(answer, latest.edit);
    } else if (response.status === 422) {
      this.#forget(id);
      this.listener.refused(id, answer.error);
    } else if (!response.ok) {
      throw new Error(answer.error);
    } else {
      if (latest === entry) this.#forget(id);
      else this.#keep(id, { ...latest, revision: answer.revision });
      this.listener.saved(answer);
    }
  }
}
