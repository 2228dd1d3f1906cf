// The page: which photo is open, what the keys do, and undoing.
// An edit is { boxes, tags }. A photo without one is unchecked, and shows the detector's boxes.

import { Editor } from "./editor.js";
import { ask, byId, coloured, make, notify } from "./elements.js";
import { showGrids } from "./grids.js";
import { showClasses, showState } from "./panels.js";
import { Saver } from "./saving.js";

const LOADED_AHEAD = 3;
const POLL_MS = 700;
const ZOOM_STEP = 1.5;

let state = await ask("state");
let queue = []; // the photos to come
let photo = null; // the open one: what the server said of it, with the latest `edit`
let busy = false; // while a photo loads, keys must not act on one that the user has not seen
const visited = [];
const [past, future] = [[], []]; // of { id, edit }: what undo and redo put back
const pictures = new Map();

const names = state.classes.map(({ name }) => name);
const editor = new Editor(names, {
  changed: (boxes) => change({ boxes, tags: shown().tags }),
  selected: render,
});
const saver = new Saver(state.file, {
  saved({ id, revision }) {
    if (photo?.id === id) photo.revision = revision;
    attempt(refresh);
  },
  async conflict({ id, name }, edit) {
    past.push({ id, edit });
    await open(id);
    notify(`${name} was changed in another tab, and that version is shown. Undo puts yours in its place.`);
  },
  refused: (_, why) => notify(`An edit could not be saved: ${why}`),
  status(text, failing) {
    byId("saving").textContent = text;
    byId("saving").classList.toggle("failing", failing);
  },
});

const shown = () => photo.edit ?? photo.suggestion;
const hasBox = (boxes, label) => boxes.some((box) => box.label === label);

async function attempt(action) {
  try {
    await action();
  } catch (error) {
    notify(error instanceof TypeError ? "The server is not running. Start `wsod2 review` again." : error.message);
  }
}

function pictureOf(id) {
  if (!pictures.has(id)) {
    const image = make("img", { src: `pictures/${id}/screen`, alt: "" });
    pictures.set(id, image.decode().then(() => image, () => null));
  }
  return pictures.get(id);
}

async function open(id) {
  busy = true;
  try {
    const unsaved = saver.unsaved(id);
    const [answer, picture] = await Promise.all([ask(`photos/${id}`), pictureOf(id)]);
    pictures.delete(id);
    if (unsaved && !saver.unsaved(id)) return await open(id); // it was saved meanwhile
    photo = { ...answer, ...saver.unsaved(id) };
    editor.open(photo, picture ?? make("img"));
    if (!picture) notify(`${photo.name} could not be loaded.`);
    editor.label = shown().tags[0] ?? editor.label;
    render();
    queue.slice(0, LOADED_AHEAD).forEach(pictureOf);
  } finally {
    busy = false;
  }
}

async function goTo(id) {
  const left = photo?.id;
  await open(id);
  if (left && left !== id) visited.push(left);
  queue = queue.filter((other) => other !== id);
  queue.slice(0, LOADED_AHEAD).forEach(pictureOf);
}

async function next() {
  if (queue.length) await goTo(queue[0]);
  else notify("That was the last photo. Retrain to put your boxes to work.");
}

async function previous() {
  if (!visited.length) return;
  const left = photo.id;
  await open(visited.at(-1));
  visited.pop();
  queue.unshift(left);
}

function render() {
  showClasses(state.classes, editor.label, (label) => attempt(() => choose(label)));
  if (!photo) return;
  const { boxes, tags } = shown();
  editor.show(boxes, !photo.edit);
  byId("photo-name").textContent = photo.name;
  byId("photo-state").textContent = photo.edit ? "Checked" : "Detector's guess";
  byId("photo-state").classList.toggle("checked", Boolean(photo.edit));
  byId("doubt").textContent = photo.doubt;
  byId("doubt").hidden = !photo.doubt || Boolean(photo.edit);
  byId("undo").disabled = !past.length;
  byId("previous").disabled = !visited.length;
  byId("delete").disabled = editor.selected < 0;
  const chips = tags.map((label) => {
    const boxed = hasBox(boxes, label);
    const properties = { className: boxed ? "" : "unboxed", title: "Remove this tag and its boxes" };
    const chip = make("button", properties, `${names[label]}${boxed ? "" : " (no box yet)"} ×`);
    chip.onclick = () => toggleTag(label);
    return coloured(chip, label);
  });
  byId("tags").replaceChildren(...(chips.length ? chips : ["No tags"]));
}

function store(edit) {
  photo.edit = edit;
  saver.save(photo.id, photo.revision, edit);
  render();
}

function change({ boxes, tags }) {
  past.push({ id: photo.id, edit: photo.edit });
  future.length = 0;
  store({ boxes, tags: [...new Set([...tags, ...boxes.map((box) => box.label)])] });
}

/** Takes the last entry of `from`, and notes in `to` what it replaces. */
async function restore(from, to) {
  if (!from.length) return;
  const { id, edit } = from.at(-1);
  if (id !== photo.id) await (id === visited.at(-1) ? previous() : goTo(id));
  from.pop();
  to.push({ id, edit: photo.edit });
  editor.selected = -1;
  store(edit);
}

function choose(label) {
  if (label >= names.length) return;
  editor.label = label;
  const { boxes, tags } = shown();
  const old = boxes[editor.selected];
  if (!old || old.label === label) return render();
  const relabelled = boxes.with(editor.selected, { ...old, label });
  // The object was mistaken for the old class, so that tag goes with its last box.
  change({ boxes: relabelled, tags: tags.filter((tag) => tag !== old.label) });
}

function toggleTag(label) {
  const { boxes, tags } = shown();
  editor.selected = -1;
  if (!tags.includes(label)) return change({ boxes, tags: [...tags, label] });
  change({ boxes: boxes.filter((box) => box.label !== label), tags: tags.filter((tag) => tag !== label) });
}

/** The tags stay: a deleted box was more likely badly placed than on nothing. */
function keepBoxes(keeps) {
  const { boxes, tags } = shown();
  const kept = boxes.filter((_, index) => keeps(index));
  editor.selected = -1;
  if (kept.length < boxes.length) change({ boxes: kept, tags });
}

async function refresh() {
  const before = state;
  state = await ask("state");
  showState(state);
  render();
  if (state.training.state === "failed" && before.training.state === "running") {
    notify(`Training failed: ${state.training.message}`);
  }
  if (state.run !== before.run) {
    byId("result").hidden = state.training.state !== "finished";
    queue = (await ask("queue")).filter((id) => id !== photo.id);
    if (!editor.isDragging) await open(photo.id);
    if (!byId("grids").hidden) showView("grids");
  }
}

async function followTraining() {
  do {
    await new Promise((resume) => setTimeout(resume, POLL_MS));
    await refresh();
  } while (state.training.state === "running");
}

function showView(view) {
  for (const [id, button] of [["photos", "show-photos"], ["grids", "show-classes"]]) {
    byId(id).hidden = id !== view;
    byId(button).ariaPressed = id === view;
  }
  if (view === "grids") showGrids(names, (id) => attempt(() => (showView("photos"), goTo(id))));
}

const onPhoto = {
  accept: () => (photo.edit || change(shown()), next()),
  nothing: () => (change({ boxes: [], tags: [] }), next()),
  skip: next,
  previous,
  undo: () => restore(past, future),
  redo: () => restore(future, past),
  delete() {
    const { selected } = editor;
    keepBoxes((index) => index !== selected);
  },
  clear: () => keepBoxes(() => false),
  tag: () => toggleTag(editor.label),
  select: () => editor.select(editor.selected + 1 < editor.boxes.length ? editor.selected + 1 : -1),
  deselect: () => editor.select(-1),
  "zoom-in": () => editor.zoomBy(ZOOM_STEP),
  "zoom-out": () => editor.zoomBy(1 / ZOOM_STEP),
  fit: () => editor.fit(),
};
const onPage = {
  "show-photos": () => showView("photos"),
  "show-classes": () => showView("grids"),
  "close-notice": () => notify(""),
  "close-result": () => (byId("result").hidden = true),
  async retrain() {
    byId("retrain").disabled = byId("result").hidden = true;
    await saver.flush();
    await ask("training", { method: "POST" }).finally(refresh);
    await followTraining();
  },
  cancel: () => ask("training", { method: "DELETE" }).then(refresh),
};
const KEYS = {
  enter: "accept", n: "nothing", arrowright: "skip", arrowleft: "previous",
  z: "undo", y: "redo", delete: "delete", backspace: "delete", c: "clear", t: "tag",
  s: "select", escape: "deselect", "+": "zoom-in", "=": "zoom-in", "-": "zoom-out", 0: "fit",
};

for (const [id, action] of Object.entries({ ...onPhoto, ...onPage })) {
  byId(id)?.addEventListener("click", () => (id in onPhoto && busy) || attempt(action));
}
// A clicked button takes no focus, so that Enter goes on meaning "the boxes are right".
addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());

addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const isForButton = key === "enter" && event.target.closest("button");
  const isBrowsers = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z" && key !== "y");
  if (byId("photos").hidden || busy || isForButton || isBrowsers) return;
  if (editor.isDragging) return key === "escape" && editor.stopDrag();
  const name = key === "z" && event.shiftKey ? "redo" : KEYS[key];
  const action = /^[1-9]$/.test(key) ? () => choose(key - 1) : onPhoto[name];
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not vouch for photos unseen.
  if (!(event.repeat && (name === "accept" || name === "nothing"))) attempt(action);
});

await attempt(async () => {
  await saver.flush();
  queue = await ask("queue");
  if (!photo) await next();
  await refresh();
  if (state.training.state === "running") await followTraining();
});
