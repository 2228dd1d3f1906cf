// What surrounds the photo: the counts, the table of classes, and the state of training.

import { byId, coloured, make } from "./elements.js";

const KEYED_CLASSES = 9;
const STAGES = {
  start: "reading the photos",
  prepare: "reading the photos",
  heat: "learning from the tags",
  mine: "learning from the tags",
  seed: "learning from your boxes",
  spread: "boxing the other photos",
  train: "training the detector",
  estimate: "estimating its accuracy",
  evaluate: "detecting",
  report: "writing the report",
};

export function showState(state) {
  document.title = `${state.run}: review`;
  byId("run-name").textContent = state.run;
  byId("box-file").textContent = state.file;
  byId("predict-command").textContent = state.predict;
  byId("progress").textContent = `${state.checked} of ${state.photos} photos checked`;
  byId("advice").textContent = state.advice;
  const { state: phase, stage, share, seconds } = state.training;
  byId("retrain").disabled = phase === "running" || !state.checked;
  byId("training").hidden = phase !== "running";
  if (phase === "running") {
    const doing = STAGES[stage.split("-")[0]] ?? stage;
    byId("training-text").textContent = `Training for ${seconds} s: ${doing}. You can go on checking photos.`;
    byId("training-bar").value = share;
  }
}

export function showClasses(classes, current, choose) {
  const figure = (value) => (value === null ? "–" : Math.round(value));
  const rows = classes.map(({ name, boxed, accuracy, before, weak }, label) => {
    const swatch = coloured(make("span", { className: "swatch" }, label < KEYED_CLASSES ? label + 1 : ""), label);
    const change = before === null ? "" : `${figure(before)} → `;
    return make(
      "tr",
      { className: label === current ? "current" : "", onclick: () => choose(label) },
      make("td", { title: name }, swatch, name),
      make("td", {}, boxed),
      make("td", { className: weak ? "weak" : "" }, change + figure(accuracy)),
    );
  });
  byId("classes").tBodies[0].replaceChildren(...rows);
}
