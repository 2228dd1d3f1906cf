// A grid for each class: what the detector takes it to be, from its surest boxes to its weakest.

import { ask, byId, coloured, make, placed } from "./elements.js";

const SURROUNDINGS = 1.5; // a tile shows this many times the box's longer side

export function showGrids(names, openPhoto) {
  const watcher = new IntersectionObserver(async (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      const label = Number(target.dataset.label);
      const examples = await ask(`classes/${label}`);
      target.replaceChildren(...examples.map((example) => tile(example, label, openPhoto)));
    }
  });
  const hint = "The detector's best box in photos of each class, from sure to unsure. Click one to correct it.";
  byId("grids").replaceChildren(
    make("p", { className: "quiet" }, hint),
    ...names.flatMap((name, label) => {
      const grid = make("div", { className: "grid" }, make("button", { disabled: true }));
      grid.dataset.label = label;
      watcher.observe(grid);
      return [make("h2", {}, coloured(make("span", { className: "swatch" }), label), name), grid];
    }),
  );
}

function tile(example, label, openPhoto) {
  const { id, name, corners, width, height } = example;
  const [x1, y1, x2, y2] = corners;
  const side = Math.min(Math.max(x2 - x1, y2 - y1, 1) * SURROUNDINGS, Math.max(width, height));
  const start = (middle, whole) =>
    side > whole ? (whole - side) / 2 : Math.min(Math.max(middle - side / 2, 0), whole - side);
  const [left, top] = [start((x1 + x2) / 2, width), start((y1 + y2) / 2, height)];
  const picture = make("img", { src: `pictures/${id}/tile`, alt: "", loading: "lazy" });
  const box = placed(coloured(make("span", { className: "box" }), label), corners, example);
  const sheet = make("span", {}, picture, box);
  placed(sheet, [-left, -top, width - left, height - top], { width: side, height: side });
  return make("button", { title: name, onclick: () => openPhoto(id) }, sheet);
}
