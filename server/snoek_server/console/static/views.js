// Each view has a `title` and an `element`, and may `update` after each reading of the metrics.

import { key, modelPath, send } from "./api.js";
import { charts } from "./charts.js";
import { card, h, rounded, show, table } from "./dom.js";
import { form } from "./form.js";
import { series } from "./metrics.js";

export const linkTo = ({ name, version }) => `#${encodeURIComponent(name)}/${version}`;

const takes = (model) => [model.text && "text", model.image && "images", "tensors"].filter(Boolean);
const versionOf = (model) => h("span", { class: "quiet" }, ` v${model.version}`);
const pill = (state) => h("span", { class: `pill ${state}` }, state);
const heading = (...parts) => h("h1", {}, parts);

/** "on: why" or "off: why". */
function verdict(text) {
  const [, state, why] = text.match(/^(on|off): (.*)$/s) ?? [text, "", text];
  return [state && pill(state), " ", why];
}

export function overview(models, others, refresh) {
  const live = charts();
  const rates = models.map(() => h("span"));
  const row = (model, i) => [
    [h("a", { href: linkTo(model) }, model.name), versionOf(model)],
    takes(model).join(", "),
    model.backend,
    verdict(model.batching)[0],
    rates[i],
  ];
  const update = () => {
    live.update();
    models.forEach((model, i) => show(rates[i], rounded(series(model).at(-1)?.rate ?? 0)));
  };
  const headings = ["Model", "Takes", "Backend", "Batching", "Requests/s"];
  const other = (x) => {
    const asleep = x.state === "READY" && !models.some(({ name }) => name === x.name);
    const onclick = () => send(modelPath(x)).then(refresh, refresh); // any use loads it
    const state = asleep ? h("button", { onclick }, "Load") : pill(x.state.toLowerCase());
    return [
      [x.name, versionOf(x)],
      [state, " ", x.reason],
    ];
  };
  const element = [
    heading("All models"),
    live.element,
    card(
      "Served",
      models.length
        ? h("div", { class: "models" }, table(headings, models.map(row)))
        : h("p", {}, "None yet."),
    ),
    others.length > 0 && card("Waiting or failed", table(["Model", "Why"], others.map(other))),
  ];
  return { title: "All models", element, update };
}

function tensors(kind, list) {
  const row = ({ name, datatype, shape }) => [
    h("code", {}, name),
    datatype,
    h("code", {}, shape ? `[${shape.map((axis) => axis ?? "?").join(", ")}]` : "any"),
  ];
  const rows = list.map(row);
  return rows.length > 0 && h("div", { class: "tensors" }, table([kind, "Type", "Shape"], rows));
}

export function modelView(model) {
  const live = charts(model);
  const facts = [
    ["backend", [model.backend, model.backend_reason && ` (${model.backend_reason})`]],
    ["batching", verdict(model.batching)],
    ...Object.entries(model.notes).map(([name, note]) => [name, verdict(note)]),
    ...Object.entries(model.labels).map(([name, count]) => ["labels", `${count} for ${name}`]),
    ...Object.entries(model.state).map(([input, output]) => ["state", `${input} from ${output}`]),
  ];
  const element = [
    heading(model.name, h("span", { class: "quiet" }, ` version ${model.version}`)),
    live.element,
    form(model),
    h(
      "div",
      { class: "pair uneven" },
      card(
        "Contract",
        tensors("Input", model.inputs),
        tensors("Output", model.outputs),
        tensors("Output for text", model.text_outputs),
      ),
      card(
        "Serving",
        h(
          "dl",
          {},
          facts.map(([name, text]) => [h("dt", {}, name), h("dd", {}, text)]),
        ),
      ),
    ),
  ];
  return { title: model.name, element, update: live.update };
}

export function missing() {
  const text = h("p", {}, "This model is not served now. It will appear here once it is loaded.");
  return { title: "Not served", element: [heading("Not served"), text] };
}

export function keyView(entered) {
  const input = h("input", {
    type: "password",
    required: true,
    pattern: "\\s*[ -~]+\\s*",
    autocomplete: "off",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    key.set(input.value.trim());
    entered();
  };
  const element = h(
    "form",
    { class: "card key", onsubmit },
    heading("This server needs a key"),
    h("p", { class: "quiet" }, "It is kept in this tab only, and sent to this server only."),
    h("label", { class: "field" }, h("span", {}, "API key"), input),
    key.get() && h("p", { role: "alert", class: "error" }, "The server did not accept that key."),
    h("button", { class: "primary" }, "Open the console"),
  );
  return { title: "Key", element, focus: input };
}
