import { modelPath, Refusal, send } from "./api.js";
import { card, choice, h, rounded, show } from "./dom.js";
import { editors } from "./editors.js";
import { results } from "./results.js";
import { curl, python } from "./snippets.js";

/** Gives the reply's text. Aborting withdraws the ticket. */
async function byTicket({ path, body }, signal, tell) {
  const { ticket } = JSON.parse((await send(path, { method: "POST", body })).text);
  const place = `v2/tickets/${encodeURIComponent(ticket)}`;
  try {
    for (let wait = 0; ; wait = 1) {
      const { status, text } = await send(`${place}/fetch?wait=${wait}`, {
        method: "POST",
        signal,
      });
      if (status === 200) return { text, how: ` by ticket ${ticket}` };
      tell(`Ticket ${ticket} is ${JSON.parse(text).state}.`);
    }
  } finally {
    if (signal.aborted) await send(place, { method: "DELETE" }).catch(() => {});
  }
}

async function atOnce({ path, body }, signal) {
  return { text: (await send(path, { method: "POST", body, signal })).text, how: "" };
}

function snippets(call) {
  const writers = { curl, Python: python };
  let language = "curl";
  const code = h("pre", { tabindex: 0 });
  const update = () => {
    show(code, writers[language](call()));
    show(copy, "Copy");
  };
  // navigator.clipboard exists only on HTTPS and localhost.
  const onclick = () => {
    getSelection().selectAllChildren(code);
    if (document.execCommand("copy")) show(copy, "Copied");
    getSelection().removeAllRanges();
  };
  const copy = h("button", { type: "button", onclick });
  const languages = choice("Language", Object.keys(writers), (x) => ((language = x), update()));
  return {
    element: card("The same call", h("div", { class: "row" }, languages, copy), code),
    update,
  };
}

export function form(model) {
  const all = editors(model, () => code.update());
  let editor = Object.values(all)[0];
  let running;
  const ticket = h("input", { type: "checkbox" });
  const slot = h("div", {}, editor.element);
  const status = h("p", { role: "status", class: "quiet" }, "Nothing has run yet.");
  const output = h("div");
  const cancel = h(
    "button",
    { type: "button", hidden: true, onclick: () => running.abort() },
    "Cancel",
  );

  const call = () => {
    const { query = "", ...request } = editor.request();
    const path = `${modelPath(model)}/${ticket.checked ? "submit" : "infer"}${query}`;
    return { ...request, path, ticket: ticket.checked };
  };
  const code = snippets(call);

  async function run(event) {
    event.preventDefault();
    running?.abort();
    const [own, request, start] = [(running = new AbortController()), call(), performance.now()];
    const tell = (text, ...shown) => running === own && (show(status, text), show(output, shown));
    cancel.hidden = false;
    tell("Running…");
    try {
      if (request.problem) throw new Error(request.problem);
      const { text, how } = await (request.ticket ? byTicket : atOnce)(request, own.signal, tell);
      tell(
        `Answered in ${rounded(performance.now() - start)} ms${how}.`,
        results(text, request.ranked),
      );
    } catch (error) {
      const verdict =
        error instanceof Refusal ? `Refused with status ${error.status}.` : "It failed.";
      if (own.signal.aborted) tell("Cancelled.");
      else tell(verdict, h("p", { role: "alert", class: "error" }, error.message));
    }
    if (running === own) cancel.hidden = true;
  }

  const choose = (name) => (show(slot, (editor = all[name]).element), code.update());
  const onkeydown = (event) =>
    event.key === "Enter" && (event.ctrlKey || event.metaKey) && run(event);
  const controls = h(
    "form",
    { onsubmit: run, oninput: code.update, onkeydown },
    Object.keys(all).length > 1 && choice("Input", Object.keys(all), choose),
    slot,
    h(
      "div",
      { class: "actions" },
      h("button", { class: "primary", title: "Ctrl+Enter" }, "Run"),
      h("label", { class: "check" }, ticket, "By ticket"),
      cancel,
    ),
  );
  code.update();
  return [
    h("div", { class: "pair" }, card("Try it", controls), card("Result", status, output)),
    code.element,
  ];
}
