// A call as a shell or Python would make it. The key is named by its variable, and never shown.

import { key, parse } from "./api.js";

const LONGEST_BODY = 4000; // a longer one is read from a file

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
const absolute = (path) => new URL(path, location.href).href;

function fileOf(body) {
  if (body instanceof File) return body.name;
  return body.length > LONGEST_BODY ? "request.json" : undefined;
}

export function curl({ path, body, ticket }) {
  const start = key.get() ? 'curl -sS -H "Authorization: Bearer $SNOEK_API_KEY" \\\n ' : "curl -sS";
  const data = fileOf(body)
    ? `--data-binary ${quoted(`@./${fileOf(body)}`)}`
    : `--data-raw ${quoted(body.trim())}`;
  const call = `${start} ${quoted(absolute(path))} \\\n  ${data}`;
  if (!ticket) return call;
  const fetch = `${start} -X POST ${quoted(absolute("v2/tickets/"))}"$ticket/fetch?wait=60"`;
  return `ticket=$(${call} | cut -d'"' -f4)\n${fetch}`;
}

function literal(value) {
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value !== "object") return String(value);
  if (value === null) return "None";
  return `{${Object.entries(value)
    .map((pair) => pair.map(literal).join(": "))
    .join(", ")}}`;
}

function argument(body) {
  if (fileOf(body)) return `data=open(${literal(fileOf(body))}, "rb")`;
  try {
    return `json=${literal(parse(body))}`;
  } catch {
    return `data=${literal(body)}.encode()`;
  }
}

export function python({ path, body, ticket }) {
  const headers = key.get() ? ["headers=headers"] : [];
  const post = (...parts) =>
    `reply = requests.post(\n${[...parts, ...headers].map((x) => `    ${x},\n`).join("")})`;
  const fetch = `${literal(absolute("v2/tickets/"))} + reply.json()["ticket"] + "/fetch?wait=60"`;
  return [
    key.get() && "import os",
    "import requests\n",
    key.get() && `headers = {"Authorization": "Bearer " + os.environ["SNOEK_API_KEY"]}`,
    post(literal(absolute(path)), argument(body)),
    ticket && post(fetch),
    "print(reply.json())",
  ]
    .filter(Boolean)
    .join("\n");
}
