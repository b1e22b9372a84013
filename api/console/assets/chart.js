// A line chart of the last two minutes.
import { h, renderCard, setChildren, svg } from "./dom.js";
import { formatNumber } from "./format.js";

const maxSampleCount = 120;

/** @param {string} title @param {string[]} names One for each line. */
export function createChart(title, names) {
  /** @type {number[][]} */
  const samples = [];
  const lines = names.map((_, i) => svg("polyline", { class: `line line${i}` }));
  const latestValues = names.map(() => h("b", {}, "–"));
  const scaleLabel = h("span", { class: "scale" });
  return {
    element: renderCard(title,
      h("div", { class: "plot" }, scaleLabel, svg("svg", { viewBox: `0 0 ${maxSampleCount - 1} 100`, preserveAspectRatio: "none", "aria-hidden": "true" }, ...lines)),
      h("ul", { class: "legend" }, ...names.map((name, i) => h("li", { class: `line${i}` }, `${name} `, latestValues[i])))),
    /** @param {number[]} values */
    addSample(values) {
      if (samples.push(values) > maxSampleCount) samples.shift();
      const maxValue = Math.max(1, ...samples.flat());
      setChildren(scaleLabel, formatNumber(maxValue));
      lines.forEach((line, i) => {
        line.setAttribute("points", samples.map((sample, x) => `${maxSampleCount - samples.length + x},${98 - (88 * sample[i]) / maxValue}`).join(" "));
        setChildren(latestValues[i], formatNumber(values[i]));
      });
    },
  };
}
