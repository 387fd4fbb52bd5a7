// The last two minutes, from the differences between readings of /metrics.

const SECONDS = 120;

const SAMPLE = /^snoek_(\w+)\{(.*)\} (\S+)$/gm;
const LABEL = /(\w+)="((?:[^"\\]|\\.)*)"/g;

const history = []; // of { time, seconds, models }, where each model has what changed meanwhile
let last;

export const idOf = ({ name, version }) => `${name}/${version}`;

function read(text) {
  const models = new Map();
  for (const [, metric, pairs, value] of text.matchAll(SAMPLE)) {
    const unescaped = (x) => x.replace(/\\(.)/g, (_, char) => (char === "n" ? "\n" : char));
    const labels = Object.fromEntries(
      [...pairs.matchAll(LABEL)].map((x) => [x[1], unescaped(x[2])]),
    );
    if (labels.model === undefined) continue;
    const id = idOf({ name: labels.model, version: labels.version });
    const values = models.get(id) ?? models.set(id, {}).get(id);
    const name = labels.le ? `${metric} ${labels.le}` : metric;
    values[name] = (values[name] ?? 0) + Number(value);
  }
  return models;
}

export function record(text) {
  const now = { time: performance.now() / 1000, models: read(text) };
  if (last) {
    const change = ([id, values]) => {
      const before = last.models.get(id) ?? {};
      // A model that was loaded again counts from zero.
      const since = values.requests_total < before.requests_total ? {} : before;
      const changes = Object.entries(values).map(([name, x]) => [name, x - (since[name] ?? 0)]);
      return [id, { ...Object.fromEntries(changes), queue_depth: values.queue_depth }];
    };
    const models = new Map([...now.models].map(change));
    history.push({ time: now.time, seconds: now.time - last.time, models });
    while (history[0].time < now.time - SECONDS) history.shift();
  }
  last = now;
}

/** In milliseconds, by interpolating within a bucket as Prometheus does. */
function quantile(totals, share) {
  const buckets = Object.entries(totals)
    .filter(([name]) => name.startsWith("request_seconds_bucket "))
    .map(([name, count]) => [parseFloat(name.split(" ")[1].replace("+Inf", "Infinity")), count])
    .sort((a, b) => a[0] - b[0]);
  const rank = share * (buckets.at(-1)?.[1] ?? 0);
  if (!(rank > 0)) return NaN;
  const index = buckets.findIndex(([, count]) => count >= rank);
  const [[low, below], [high, upTo]] = [buckets[index - 1] ?? [0, 0], buckets[index]];
  return 1000 * (high === Infinity ? low : low + ((high - low) * (rank - below)) / (upTo - below));
}

/** Of one model, or of all. What was not measured in an interval is NaN. */
export function series(model) {
  return history.map(({ time, seconds, models }) => {
    const totals = {};
    for (const values of model ? [models.get(idOf(model)) ?? {}] : models.values()) {
      for (const [name, x] of Object.entries(values)) totals[name] = (totals[name] ?? 0) + x;
    }
    return {
      age: last.time - time,
      rate: (totals.requests_total ?? 0) / seconds,
      failures: (totals.request_failures_total ?? 0) / seconds,
      median: quantile(totals, 0.5),
      p99: quantile(totals, 0.99),
      queue: totals.queue_depth ?? 0,
      batch: totals.batch_rows_sum / totals.batch_rows_count,
    };
  });
}
