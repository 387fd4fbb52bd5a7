// Each editor has an `element`, and `request()`: a body, a query, and the outputs that are ranked.

import { h, show } from "./dom.js";

const BEST = 5;
const VALUES_AT_FIRST = 1024; // more zeros than this wait to be asked for
const MOST_VALUES = 2 ** 20;

function rankable(model) {
  const fits = (x) => Object.hasOwn(model.labels, x.name) && x.shape?.length === 2;
  return model.outputs.filter(fits).map((x) => x.name);
}

const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

function text(model) {
  const first = h("textarea", { rows: 4, placeholder: "Type or paste a text" });
  const pair = h("textarea", { rows: 1 });
  const truncate = h("input", { type: "checkbox" });
  const ranked = rankable(model);
  const request = () => {
    const outputs = model.embeds ? model.text_outputs.map((x) => x.name).reverse() : ranked;
    const parameters = {
      ...(truncate.checked && { truncate: true }),
      ...(!model.embeds && ranked.length && { classification: BEST }),
    };
    const body = {
      inputs: { text: first.value, ...(pair.value && { text_pair: pair.value }) },
      ...(outputs.length && { outputs }),
      ...(Object.keys(parameters).length && { parameters }),
    };
    return { body: JSON.stringify(body), ranked };
  };
  const element = h(
    "div",
    {},
    field("Text", first),
    !model.embeds && field("Second text, if the model takes pairs", pair),
    h("label", { class: "check" }, truncate, "Truncate it if it is too long"),
  );
  return { element, request };
}

function image(model, changed) {
  let file = new File([], "photo.jpg");
  const preview = h("span", {}, "Drop a JPEG, PNG or WebP here, or choose one");
  const take = ([chosen]) => {
    if (!chosen) return;
    const src = URL.createObjectURL((file = chosen));
    const free = () => URL.revokeObjectURL(src);
    show(preview, h("img", { src, alt: "", onload: free, onerror: free }), file.name);
    changed();
  };
  const input = h("input", {
    type: "file",
    accept: "image/jpeg,image/png,image/webp",
    "aria-label": "Picture",
    onchange: () => take(input.files),
  });
  const dragging = (event) => {
    event.preventDefault();
    element.classList.toggle("over", event.type === "dragover");
    if (event.type === "drop") take(event.dataTransfer.files);
  };
  const zone = { class: "drop", ondragover: dragging, ondragleave: dragging, ondrop: dragging };
  const element = h("label", zone, input, preview);
  const ranked = rankable(model);
  const request = () => ({
    body: file,
    query: ranked.length ? `?classification=${BEST}` : "",
    ranked,
    problem: !file.size && "Choose a picture first.",
  });
  return { element, request };
}

function json(model, changed) {
  const sizes = (input) => (input.shape ?? []).map((axis) => (Number.isInteger(axis) ? axis : 1));
  const count = model.inputs.reduce((sum, x) => sum + sizes(x).reduce((a, b) => a * b, 1), 0);
  const zeros = (zero, [size, ...rest]) =>
    size === undefined ? zero : `[${Array(size).fill(zeros(zero, rest)).join(", ")}]`;
  const filled = (input) =>
    zeros({ BOOL: "false", BYTES: '""' }[input.datatype] ?? "0", sizes(input));
  const area = h("textarea", { rows: 6, class: "code", spellcheck: "false" });
  const write = (data) => {
    const lines = model.inputs.map((x) => `  ${JSON.stringify(x.name)}: ${data(x)}`);
    area.value = `{"inputs": {\n${lines.join(",\n")}\n}}`;
  };
  write(count <= VALUES_AT_FIRST ? filled : () => "[]");
  const fill = { type: "button", class: "link", onclick: () => (write(filled), changed()) };
  const element = h(
    "div",
    {},
    field("Request body", area),
    count > VALUES_AT_FIRST && count <= MOST_VALUES && h("button", fill, "Fill with zeros"),
  );
  return { element, request: () => ({ body: area.value, ranked: [] }) };
}

/** Those that suit the model, by their names. `changed` hears of what no input event tells. */
export function editors(model, changed) {
  return {
    ...(model.text && { Text: text(model) }),
    ...(model.image && { Image: image(model, changed) }),
    JSON: json(model, changed),
  };
}
