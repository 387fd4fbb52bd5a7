const KEY = "snoek-key"; // kept for this tab only; the page at /docs reads it too

export const key = {
  get: () => sessionStorage.getItem(KEY),
  set: (text) => sessionStorage.setItem(KEY, text),
  forget: () => sessionStorage.removeItem(KEY),
};

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Paths are relative, so that the console also works under a proxy's prefix. */
export async function send(path, options = {}) {
  const headers = key.get() ? { Authorization: `Bearer ${key.get()}` } : {};
  const response = await fetch(path, { ...options, headers, cache: "no-store" });
  const text = await response.text();
  if (!response.ok) {
    const json = response.headers.get("Content-Type") === "application/json";
    throw new Refusal(response.status, json ? JSON.parse(text).error : response.statusText);
  }
  return { status: response.status, text };
}

/** As JSON.parse, but it does not round 64-bit integers. */
export function parse(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  const whole = (value, source) => !Number.isSafeInteger(value) && /^-?\d+$/.test(source);
  return JSON.parse(text, (_, x, { source } = {}) => (whole(x, source) ? BigInt(source) : x));
}

export function modelPath({ name, version }) {
  return `v2/models/${encodeURIComponent(name)}/versions/${version}`;
}
