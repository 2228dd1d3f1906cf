// The photo on its stage: zooming, panning, and drawing, moving and resizing boxes.
// A box is { label, corners }, with x1 y1 x2 y2 in pixels of the upright photo.

import { byId, coloured, make, placed } from "./elements.js";

const MARGIN = 14; // screen pixels around a fitted photo, so that its edges can be grabbed
const DRAG_FROM = 4; // screen pixels; less is a click
const MOST_ZOOM = 40;
const WHEEL_RATE = 0.002;
const LABEL_HEIGHT = 18;
const HANDLES = ["nw", "n", "ne", "e", "se", "s", "sw", "w"];

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const area = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);

export class Editor {
  photo = null;
  boxes = [];
  selected = -1;
  label = 0; // of new boxes
  #suggested = false;
  #view = { zoom: 1, left: 0, top: 0 };
  #drag = null;

  /** `listener` has `changed(boxes)` and `selected()`. */
  constructor(names, listener) {
    Object.assign(this, { names, listener, stage: byId("stage") });
    this.stage.onpointerdown = (event) => this.#press(event);
    this.stage.onpointermove = (event) => this.#move(event);
    this.stage.onpointerup = (event) => this.#release(event);
    this.stage.onpointercancel = () => this.stopDrag();
    this.stage.oncontextmenu = (event) => event.preventDefault();
    this.stage.onwheel = (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY * WHEEL_RATE), this.#onStage(event));
    };
    new ResizeObserver(() => this.#layOut()).observe(this.stage);
  }

  get isDragging() {
    return this.#drag !== null;
  }

  /** `picture` is a loaded image of the photo. */
  open(photo, picture) {
    byId("picture").replaceWith(Object.assign(picture, { id: "picture", draggable: false }));
    Object.assign(this, { photo, selected: -1 });
    this.#drag = null;
    this.fit();
  }

  show(boxes, suggested) {
    this.boxes = boxes;
    this.#suggested = suggested;
    if (this.selected >= boxes.length) this.selected = -1;
    this.#draw();
  }

  select(index) {
    this.selected = index;
    if (index >= 0) this.label = this.boxes[index].label;
    this.#draw();
    this.listener.selected();
  }

  fit() {
    this.#view.zoom = 1;
    this.#layOut();
  }

  /** Keeps the point (x, y) of the stage in its place. */
  zoomBy(factor, [x, y] = [this.stage.clientWidth / 2, this.stage.clientHeight / 2]) {
    const { zoom, left, top } = this.#view;
    const change = clamp(zoom * factor, 1, MOST_ZOOM) / zoom;
    this.#view = { zoom: zoom * change, left: x - (x - left) * change, top: y - (y - top) * change };
    this.#layOut();
    this.#sharpen();
  }

  stopDrag() {
    this.#drag = null;
    this.#draw();
  }

  /** Screen pixels to one of the photo's. */
  get #scale() {
    const { clientWidth, clientHeight } = this.stage;
    const { width, height } = this.photo;
    const fitted = Math.min((clientWidth - 2 * MARGIN) / width, (clientHeight - 2 * MARGIN) / height);
    return fitted * this.#view.zoom;
  }

  #layOut() {
    if (!this.photo || !this.stage.clientWidth) return;
    const [width, height] = [this.photo.width * this.#scale, this.photo.height * this.#scale];
    const within = (start, side, room) =>
      side + 2 * MARGIN <= room ? (room - side) / 2 : clamp(start, room - side - MARGIN, MARGIN);
    const left = (this.#view.left = within(this.#view.left, width, this.stage.clientWidth));
    const top = (this.#view.top = within(this.#view.top, height, this.stage.clientHeight));
    for (const [key, value] of Object.entries({ left, top, width, height })) {
      byId("sheet").style[key] = `${value}px`;
    }
    this.#draw();
  }

  /** A larger picture takes the place of one that is shown beyond its pixels. */
  #sharpen() {
    const picture = byId("picture");
    const wanted = Math.min(this.photo.width, picture.width * devicePixelRatio);
    if (picture.naturalWidth < wanted && !picture.dataset.sharpened) {
      picture.dataset.sharpened = "yes";
      picture.src = `pictures/${this.photo.id}/zoomed`;
    }
  }

  #draw() {
    if (!this.photo) return;
    const boxes = this.#drag?.boxes ?? this.boxes;
    byId("boxes").replaceChildren(...boxes.map((box, index) => this.#element(box, index)));
  }

  #element({ label, corners }, index) {
    const element = make("div", { className: "box" }, make("span", { className: "label" }, this.names[label]));
    element.classList.toggle("suggested", this.#suggested);
    element.classList.toggle("at-top", this.#view.top + corners[1] * this.#scale < LABEL_HEIGHT);
    if (index === this.selected) {
      element.classList.add("selected");
      element.append(...HANDLES.map(handle));
    }
    return placed(coloured(element, label), corners, this.photo);
  }

  #onStage({ clientX, clientY }) {
    const { left, top } = this.stage.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  #inPhoto(event) {
    const [x, y] = this.#onStage(event);
    return [(x - this.#view.left) / this.#scale, (y - this.#view.top) / this.#scale];
  }

  #press(event) {
    if (!this.photo || this.#drag) return;
    const { sides } = event.target.dataset;
    const onSelected = event.target.classList.contains("selected");
    const kind = event.button || event.shiftKey ? "pan" : sides ? "resize" : onSelected ? "move" : "draw";
    this.#drag = { kind, sides, from: this.#inPhoto(event), start: this.#onStage(event), view: this.#view };
    this.stage.setPointerCapture(event.pointerId);
  }

  #move(event) {
    const drag = this.#drag;
    if (!drag) return;
    const [dx, dy] = this.#onStage(event).map((value, axis) => value - drag.start[axis]);
    if (!drag.moved && Math.hypot(dx, dy) < DRAG_FROM) return;
    drag.moved = true;
    if (drag.kind === "pan") {
      this.#view = { ...drag.view, left: drag.view.left + dx, top: drag.view.top + dy };
      return this.#layOut();
    }
    const corners = this.#dragged(drag, this.#inPhoto(event));
    drag.index = drag.kind === "draw" ? this.boxes.length : this.selected;
    drag.boxes = [...this.boxes];
    drag.boxes[drag.index] = { label: this.label, ...this.boxes[drag.index], corners };
    this.#draw();
  }

  #dragged({ kind, sides, from }, to) {
    const { width, height } = this.photo;
    let [x1, y1, x2, y2] = kind === "draw" ? [...from, ...to] : this.boxes[this.selected].corners;
    const [dx, dy] = [to[0] - from[0], to[1] - from[1]];
    if (kind === "move") {
      const [across, down] = [clamp(dx, -x1, width - x2), clamp(dy, -y1, height - y2)];
      return [x1 + across, y1 + down, x2 + across, y2 + down];
    }
    if (sides?.includes("w")) x1 += dx;
    if (sides?.includes("e")) x2 += dx;
    if (sides?.includes("n")) y1 += dy;
    if (sides?.includes("s")) y2 += dy;
    const [xs, ys] = [[x1, x2].map((x) => clamp(x, 0, width)), [y1, y2].map((y) => clamp(y, 0, height))];
    return [Math.min(...xs), Math.min(...ys), Math.max(...xs), Math.max(...ys)];
  }

  #release(event) {
    const drag = this.#drag;
    if (!drag) return;
    this.stopDrag();
    if (drag.kind === "pan") return;
    if (!drag.moved) return drag.kind === "resize" || this.select(this.#boxAt(this.#inPhoto(event)));
    const [x1, y1, x2, y2] = drag.boxes[drag.index].corners;
    if (Math.min(x2 - x1, y2 - y1) < 1) return;
    // A new box stays unselected, so that the next can be drawn across it.
    if (drag.kind === "draw") this.selected = -1;
    this.listener.changed(drag.boxes);
  }

  /** The smallest box at this point; or, if one there is selected, the next larger. */
  #boxAt([x, y]) {
    const slack = DRAG_FROM / this.#scale;
    const holds = ([x1, y1, x2, y2]) => x1 - slack <= x && x <= x2 + slack && y1 - slack <= y && y <= y2 + slack;
    const under = [...this.boxes.keys()].filter((index) => holds(this.boxes[index].corners));
    under.sort((a, b) => area(this.boxes[a].corners) - area(this.boxes[b].corners));
    return under[(under.indexOf(this.selected) + 1) % under.length] ?? -1;
  }
}

function handle(sides) {
  const element = make("span", { className: "handle" });
  const along = (first, last) => (sides.includes(first) ? "0" : sides.includes(last) ? "100%" : "50%");
  element.dataset.sides = sides;
  Object.assign(element.style, { left: along("w", "e"), top: along("n", "s"), cursor: `${sides}-resize` });
  return element;
}
