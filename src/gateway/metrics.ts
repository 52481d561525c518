import type { Metric } from "prom-client";
import { BUCKET_SECONDS, type ToolCounts } from "../telemetry/call-counts.ts";
import { SERVER_STATES } from "../upstream/status.ts";
import type { Gateway } from "./context.ts";

const DURATION = "toolrack_call_duration_seconds";

interface Sample {
  readonly metricName?: string;
  readonly labels?: Readonly<Record<string, string>>;
  readonly value: number;
}

interface Family {
  readonly name: string;
  readonly type: "counter" | "gauge" | "histogram";
  readonly help: string;
  read(gateway: Gateway): Sample[];
}

const FAMILIES: readonly Family[] = [
  {
    name: "toolrack_calls_total",
    type: "counter",
    help: "Calls and refusals. A server or tool that is not known has an empty name.",
    read: ({ counts }) =>
      counts
        .all()
        .flatMap(({ server, tool, outcomes }) =>
          [...outcomes].map(([outcome, value]) => ({ labels: { server, tool, outcome }, value })),
        ),
  },
  {
    name: DURATION,
    type: "histogram",
    help: "How long allowed calls took.",
    read: ({ counts }) => counts.all().flatMap(histogramOf),
  },
  {
    name: "toolrack_calls_in_flight",
    type: "gauge",
    help: "Calls and model requests under way.",
    read: ({ admission }) => [{ value: admission.callsInFlight }],
  },
  {
    name: "toolrack_server_state",
    type: "gauge",
    help: "1 for the state that a server is in, and 0 for the others.",
    read: ({ runtime }) =>
      runtime.servers
        .status()
        .flatMap((now) =>
          SERVER_STATES.map((state) => ({ labels: { server: now.name, state }, value: Number(state === now.state) })),
        ),
  },
  {
    name: "toolrack_server_restarts_total",
    type: "counter",
    help: "How often a server has connected again, after losing its connection or being told to restart.",
    read: ({ runtime }) =>
      runtime.servers.status().map(({ name, restarts }) => ({ labels: { server: name }, value: restarts })),
  },
  {
    name: "toolrack_audit_dropped_rows_total",
    type: "counter",
    help: "Audit rows that could not be stored.",
    read: ({ audit }) => [{ value: audit.dropped }],
  },
];

export async function metricsResponse(gateway: Gateway): Promise<Response> {
  const { Registry } = await import("prom-client");
  const registry = new Registry();
  for (const { read, ...family } of FAMILIES) {
    // The registry asks a metric only for `get`. Its own Histogram cannot be filled from counts.
    const metric = { name: family.name, get: () => ({ ...family, values: read(gateway) }) };
    registry.registerMetric(metric as unknown as Metric);
  }
  return new Response(await registry.metrics(), { headers: { "content-type": registry.contentType } });
}

function histogramOf({ server, tool, buckets, seconds }: ToolCounts): Sample[] {
  let count = 0;
  const cumulative = BUCKET_SECONDS.map((bound, index) => {
    count += buckets[index] ?? 0;
    const le = Number.isFinite(bound) ? String(bound) : "+Inf";
    return { metricName: `${DURATION}_bucket`, labels: { server, tool, le }, value: count };
  });
  if (count === 0) return [];
  return [
    ...cumulative,
    { metricName: `${DURATION}_sum`, labels: { server, tool }, value: seconds },
    { metricName: `${DURATION}_count`, labels: { server, tool }, value: count },
  ];
}
