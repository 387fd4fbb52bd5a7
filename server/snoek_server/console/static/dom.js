// Every string reaches the page as a text node or an attribute's value, and never as markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value || value === 0) element.setAttribute(name, value === true ? "" : value);
  }
  show(element, children);
  return element;
}

/** Replace an element's children. Lists are flattened, and what is false or absent is skipped. */
export function show(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function card(title, ...children) {
  return h("section", { class: "card", "aria-label": title }, h("h2", {}, title), children);
}

export function table(headings, rows) {
  const head = h(
    "tr",
    {},
    headings.map((x) => h("th", { scope: "col" }, x)),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      row.map((cell) => h("td", {}, cell)),
    ),
  );
  return h("table", {}, h("thead", {}, head), h("tbody", {}, body));
}

/** Radio buttons, which the arrow keys move between. */
export function choice(label, options, onchange) {
  const option = (text, index) => {
    const radio = { type: "radio", name: label, checked: !index, onchange: () => onchange(text) };
    return h("label", {}, h("input", radio), h("span", {}, text));
  };
  return h(
    "div",
    { class: "choice", role: "radiogroup", "aria-label": label },
    options.map(option),
  );
}

export function rounded(value) {
  const digits = { maximumSignificantDigits: 2, maximumFractionDigits: 0 };
  return value.toLocaleString("en", { ...digits, roundingPriority: "morePrecision" });
}
