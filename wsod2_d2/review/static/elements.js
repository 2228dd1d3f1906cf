// Building the page's elements. Users' names only ever enter as text.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const GOLDEN_TURN = 0.618; // keeps neighbouring classes' hues apart, as in the run's drawings

export function coloured(element, label) {
  element.style.setProperty("--colour", `hsl(${label * GOLDEN_TURN}turn 100% 67%)`);
  return element;
}

/** Put `element` at these corners, in a parent that spans `width` x `height`. */
export function placed(element, [x1, y1, x2, y2], { width, height }) {
  Object.assign(element.style, {
    left: `${(100 * x1) / width}%`,
    top: `${(100 * y1) / height}%`,
    width: `${(100 * (x2 - x1)) / width}%`,
    height: `${(100 * (y2 - y1)) / height}%`,
  });
  return element;
}

export function notify(text) {
  byId("notice-text").textContent = text;
  byId("notice").hidden = !text;
}

/** The server's answer. A refusal throws its message. */
export async function ask(path, options) {
  const response = await fetch(`api/${path}`, options);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}
