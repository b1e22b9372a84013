// Settlement batches and their reconciliation reports.
import { get, path } from "./api.js";
import { h, renderBadge, renderCard, renderProperties, renderTable, setChildren } from "./dom.js";
import { formatDateTime, formatMoney, formatNumber } from "./format.js";
import { t } from "./i18n.js";

/** @param {Reconciliation | null} report */
function renderReconciliationBadge(report) {
  if (!report) return renderBadge(t("not yet"), "neutral");
  const differences = Object.values(report.counts).reduce((sum, n) => sum + n, 0);
  return differences ? renderBadge(t("Differences: {0}", formatNumber(differences)), "error") : renderBadge(t("matched"), "success");
}

/** @param {Batch} batch */
const renderBatchDetails = (batch) => [
  renderCard(batch.id,
    renderProperties([[t("Day"), batch.day], [t("Channel"), batch.channel], [t("Status"), t(batch.status)], [t("Paid"), batch.paid_count], [t("Failed"), batch.failed_count], [t("Unanswered"), batch.open_count]]),
    renderTable([t("Amount"), t("Net"), t("Platform fee"), t("Channel fee")],
      batch.totals.map((sum) => [sum.amount, sum.net, sum.platform_fee, sum.channel_fee].map((amount) => formatMoney(amount, sum.currency))))),
  ...(batch.reconciliations ?? []).map((report) => renderCard(`${report.file} · ${formatDateTime(report.at)}`,
    renderProperties([[t("Result"), renderReconciliationBadge(report)], [t("Rows"), formatNumber(report.rows)], [t("Matched"), formatNumber(report.matched)]]),
    report.differences.length > 0 && renderTable([t("Kind"), t("Transfer"), t("Row"), t("In the log"), t("In the statement")],
      report.differences.map((difference) => [t(difference.kind), h("code", {}, difference.transfer_no), difference.row, difference.log, difference.statement])))),
];

/** @type {Page} */
export async function renderBatchesPage(root, query) {
  const id = query.get("id");
  if (id) return setChildren(root, ...renderBatchDetails(await get(path`/v1/batches/${id}`)));
  /** @type {List<Batch>} */
  const page = await get(path`/v1/batches?limit=30&cursor=${query.get("cursor") ?? ""}`);
  setChildren(root, renderCard(t("Settlement"),
    renderTable([t("Batch"), t("Day"), t("Status"), t("Paid"), t("Failed"), t("Unanswered"), t("Amount"), t("Reconciliation")], page.items.map((batch) => [
      h("a", { href: path`#batches?id=${batch.id}` }, batch.id), batch.day, t(batch.status), formatNumber(batch.paid_count), formatNumber(batch.failed_count), formatNumber(batch.open_count),
      batch.totals.map((sum) => formatMoney(sum.amount, sum.currency)).join(" + "), renderReconciliationBadge(batch.reconciliation),
    ])),
    page.next_cursor && h("p", {}, h("a", { href: path`#batches?cursor=${page.next_cursor}` }, t("Next page")))));
}
