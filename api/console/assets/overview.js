// The overview page: live charts, the degradation levels and the last audit.
import { get, post } from "./api.js";
import { createChart } from "./chart.js";
import { h, openFormDialog, poll, renderBadge, renderCard, renderField, renderProperties, renderTable, setChildren } from "./dom.js";
import { formatDateTime, formatNumber } from "./format.js";
import { t } from "./i18n.js";

/** Returns the upper bound of the histogram bucket that contains the quantile of the samples added since previous. @param {Latency} current @param {Latency} previous @param {number} quantile */
function estimateQuantileMs(current, previous, quantile) {
  if (current.count === previous.count) return 0;
  const matchingBucket = current.buckets.find((bucket, i) => bucket.count - previous.buckets[i].count >= quantile * (current.count - previous.count));
  return (matchingBucket ?? current.buckets[current.buckets.length - 1]).le_seconds * 1000;
}

const levelNames = ["Shed optional reads", "Read around Redis", "Slow admission"];

/** @param {number} level */
function createLevelRow(level) {
  const state = h("span");
  const openModeDialog = () => {
    const mode = h("select", {}, ...["auto", "on", "off"].map((value) => h("option", { value }, t(value))));
    const reason = h("input", { required: true, maxlength: 512 });
    openFormDialog(`L${level} ${t(levelNames[level - 1])}`, t("Confirm"), [renderField(t("Mode"), mode), renderField(t("Reason, for the log"), reason)],
      () => post("/v1/degradation", { level, mode: mode.value, reason: reason.value }));
  };
  return {
    cells: [`L${level} ${t(levelNames[level - 1])}`, state, h("button", { onclick: openModeDialog, "aria-label": `${t("Change")} L${level}` }, t("Change"))],
    /** @param {Level} current */
    update: (current) => setChildren(state, current.active ? renderBadge(t("on"), "warning") : renderBadge(t("off"), "success"),
      ` ${t(current.mode === "auto" ? "auto" : "held")} · ${formatNumber(current.signal)} / ${formatNumber(current.threshold)}`),
  };
}

/** @param {Verification | null} last */
function renderVerification(last) {
  if (!last) return [h("p", { class: "muted" }, t("None yet. Run: "), h("code", {}, "hongbao audit verify"))];
  return [
    renderProperties([
      [t("Result"), last.ok ? renderBadge(t("passed"), "success") : renderBadge(t("failed"), "error")], [t("Time"), formatDateTime(last.finished_at)],
      [t("Events"), formatNumber(last.events)], [t("Checkpoints"), formatNumber(last.checkpoints)],
    ]),
    !last.ok && renderTable([t("Event"), t("Cause")], last.faults.map((violation) => [`${violation.shard}/${violation.position}`, `${violation.rule}: ${violation.detail}`])),
  ];
}

/** @type {Page} */
export function renderOverviewPage(root, _query, signal) {
  const claims = createChart(t("Claims a second, on this node"), [t("won"), t("paid"), t("sold_out"), t("failed")]);
  const latency = createChart(t("Claim latency, ms"), ["p50", "p99"]);
  const lag = createChart(t("Lag, in events"), [t("relay"), t("projections"), t("sagas")]);
  const levels = [1, 2, 3].map(createLevelRow);
  const [summary, audit] = [h("div"), h("div")];
  setChildren(root, h("div", { class: "grid" }, claims.element, latency.element, lag.element),
    h("div", { class: "grid" },
      renderCard(t("Degradation"), summary, renderTable([t("Level"), t("State"), ""], levels.map((row) => row.cells))),
      renderCard(t("Last audit"), audit)));

  /** @type {Status | undefined} */
  let lastStatus;
  poll(signal, 1000, async () => {
    /** @type {Status} */
    const current = await get("/v1/status");
    const previous = lastStatus;
    lastStatus = current;
    setChildren(summary, renderProperties([
      [t("Level"), current.level ? renderBadge(`L${current.level}`, "warning") : renderBadge(t("normal"), "success")],
      [t("Claim success"), `${(current.success_rate * 100).toFixed(2)}%`], ["Redis", current.redis_up ? renderBadge(t("up"), "success") : renderBadge(t("down"), "error")],
    ]));
    for (const level of current.levels) levels[level.level - 1].update(level);
    if (previous?.started_at !== current.started_at) return; // totals of another node, or from before a restart
    const seconds = (Date.parse(current.at) - Date.parse(previous.at)) / 1000;
    const computeRate = (/** @type {"claims" | "payouts"} */ totals, /** @type {string} */ name) => (current[totals][name] - previous[totals][name]) / seconds;
    claims.addSample([computeRate("claims", "won"), computeRate("payouts", "paid"), computeRate("claims", "sold_out"), computeRate("claims", "failed")]);
    latency.addSample([0.5, 0.99].map((quantile) => estimateQuantileMs(current.claim_latency, previous.claim_latency, quantile)));
    lag.addSample([current.lag.relay, current.lag.projections, current.lag.sagas]);
  });
  poll(signal, 15000, async () => setChildren(audit, ...renderVerification(/** @type {{last: Verification | null}} */ (await get("/v1/audit/verification")).last)));
}
