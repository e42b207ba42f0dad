// Numbers as the terminal shows them.
"use strict";

const METRICS = {
  macs: { name: "MACs", unit: " MACs" },
  params: { name: "Parameters", unit: " params" },
  weight_bytes: { name: "Weights", suffix: "B", unit: "" },
  peak_memory_bytes: { name: "RAM", suffix: "B", unit: " RAM" },
  latency_ms: { name: "Latency", unit: " ms", timed: true },
  energy_mj: { name: "Energy", unit: " mJ", timed: true },
};

const digits = (number) => Number(number.toPrecision(3));

function count(number) {
  const step = number >= 1 ? Math.min(4, Math.floor(Math.log10(digits(number)) / 3)) : 0;
  return digits(number / 1000 ** step) + ["", "K", "M", "G", "T"][step];
}

const amount = (metric, value) =>
  METRICS[metric].timed ? String(digits(value)) : count(value) + (METRICS[metric].suffix ?? "");

const withUnit = (metric, value) => amount(metric, value) + METRICS[metric].unit;

/** Measured, or else predicted. */
const costOf = (candidate, metric) => candidate[metric] ?? candidate[`predicted_${metric}`] ?? null;

const isPredicted = (candidate, metric) =>
  candidate[metric] == null && costOf(candidate, metric) != null;

const costInWords = (candidate, metric) =>
  withUnit(metric, costOf(candidate, metric)) + (isPredicted(candidate, metric) ? " (predicted)" : "");

const percent = (share, places = 1) => (share == null ? "–" : `${(100 * share).toFixed(places)}%`);

const epochsInWords = (epochs) => `${Number(epochs.toPrecision(epochs < 10 ? 2 : 3))} epochs`;

function duration(seconds) {
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (hours) return `${hours}h ${minutes}m`;
  return `${minutes ? `${minutes}m ` : ""}${Math.floor(seconds % 60)}s`;
}

const accuracies = (withBalanced) => [
  ["Validation", "val_accuracy"],
  ["Test", "test_accuracy"],
  ...(withBalanced ? [["Balanced val.", "val_balanced_accuracy"], ["Balanced test", "test_balanced_accuracy"]] : []),
];

const TRAINING = {
  finished: "Finished",
  brief: "Briefly trained",
  predicted: "Not trained",
  running: "Training",
  failed: "Failed",
};
