import { key, send } from "./api.js";
import { h, show } from "./dom.js";
import { record } from "./metrics.js";
import { keyView, linkTo, missing, modelView, overview } from "./views.js";

const POLL_MS = 1000;
const POLLS_A_LISTING = 5;

const [nav, main, connection, version, forget] = [
  "nav",
  "main",
  "#connection",
  "#version",
  "#forget",
].map((selector) => document.querySelector(selector));

let models = [];
let others = []; // the repository's rows for what is loading, asleep or has failed
let view;
const drawn = new Map();

/** Drawing what has not changed would lose the focus, and what was typed. */
function changed(part, ...data) {
  const before = drawn.get(part);
  return drawn.set(part, JSON.stringify(data)).get(part) !== before;
}

function open(next) {
  view = next;
  document.title = `${view.title} · Snoek`;
  show(main, view.element);
  view.update?.();
  view.focus?.focus();
}

function draw() {
  const route = location.hash;
  const model = models.find((x) => new URL(linkTo(x), location.href).hash === route);
  if (changed("nav", route, models.map(linkTo))) {
    const link = (href, current, ...text) =>
      h("a", { href, "aria-current": current && "page" }, text);
    const twice = (x) => models.some((other) => other !== x && other.name === x.name);
    show(
      nav,
      link("#", !route, "All models"),
      models.map((x) =>
        link(linkTo(x), x === model, x.name, twice(x) && h("small", {}, ` v${x.version}`)),
      ),
    );
    nav.scrollLeft = (nav.querySelector("[aria-current]")?.offsetLeft ?? 0) - nav.clientWidth / 3;
  }
  if (changed("view", route, route ? model : [models, others])) {
    open(model ? modelView(model) : route ? missing() : overview(models, others, list));
  }
}

async function list() {
  const served = JSON.parse((await send("v2/overview")).text);
  const index = JSON.parse((await send("v2/repository/index", { method: "POST" })).text);
  [models, others] = [served.models, index.filter((x) => x.state !== "READY" || x.reason)];
  show(version, served.version);
  [nav.hidden, forget.hidden] = [false, !key.get()];
  draw();
}

function report(state, text) {
  connection.className = state;
  if (connection.textContent !== text) show(connection, text);
}

async function poll(count = 0) {
  try {
    if (!document.hidden || !count) {
      if (count % POLLS_A_LISTING === 0) await list();
      record((await send("metrics?triton=false")).text);
      view.update?.();
      report("live", "Live");
    }
  } catch (error) {
    if (error.status === 401) {
      nav.hidden = forget.hidden = true;
      drawn.clear();
      report("", "");
      return open(keyView(poll));
    }
    report("lost", error.status ? error.message : "No answer from the server");
    count = -1;
  }
  setTimeout(poll, POLL_MS, count + 1);
}

addEventListener("hashchange", () => {
  if (nav.hidden) return;
  draw();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
forget.addEventListener("click", () => (key.forget(), location.reload()));
poll();
