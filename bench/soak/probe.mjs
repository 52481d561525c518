// Loaded into the gateway, where it does nothing until asked. Only a collected heap shows a small leak.
import { readdirSync } from "node:fs";
import { GCProfiler } from "node:v8";

let collections;

function now() {
  globalThis.gc();
  const { heapUsed, external, rss } = process.memoryUsage();
  return { heap: heapUsed + external, rss, descriptors: readdirSync("/dev/fd").length };
}

const READINGS = {
  now,
  watch() {
    collections = new GCProfiler();
    collections.start();
    return {};
  },
  /** The most that a full collection has left since `watch`, and the most resident memory since the start. */
  peak() {
    const full = (collections?.stop().statistics ?? []).filter(({ gcType }) => gcType === "MarkSweepCompact");
    const left = full.map(({ afterGC: { heapStatistics: heap } }) => heap.usedHeapSize + heap.externalMemory);
    return { heap: Math.max(now().heap, ...left), rss: process.resourceUsage().maxRSS * 1024 };
  },
};

process.on("message", (reading) => process.send(READINGS[reading]()));
process.channel.unref();
