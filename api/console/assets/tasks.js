// Lists failed and dead-lettered tasks, and redrives them.
import { get, path, post } from "./api.js";
import { h, openReasonDialog, renderBadge, renderCard, renderTable, setChildren, showNotice } from "./dom.js";
import { formatDateTime } from "./format.js";
import { t } from "./i18n.js";

/** @type {Page} */
export async function renderTasksPage(root, query, signal) {
  /** @type {List<Task>} */
  const page = await get(path`/v1/sagas?cursor=${query.get("cursor") ?? ""}`);
  const renderRetryButton = (/** @type {string} */ label, /** @type {string} */ url) => h("button", {
    onclick: () => openReasonDialog(label, async (reason) => {
      showNotice(t("Redriven: {0}", /** @type {{retried: number}} */ (await post(url, { reason })).retried));
      await renderTasksPage(root, query, signal);
    }),
  }, label);
  setChildren(root, renderCard(t("Stuck work"),
    renderTable([t("State"), "", t("Work"), t("Cause"), t("Attempts"), t("Since")], page.items.map((task) => [
      renderBadge(t(task.state), task.state === "parked" ? "error" : "warning"), renderRetryButton(t("Retry"), path`/v1/sagas/${task.id}/retry`),
      h("code", {}, task.id), task.cause, task.attempts, formatDateTime(task.created_at),
    ])),
    h("p", { class: "row" },
      page.items.some((task) => task.state === "parked") && renderRetryButton(t("Retry all parked"), "/v1/sagas/retry"),
      page.next_cursor && h("a", { href: path`#stuck?cursor=${page.next_cursor}` }, t("Next page")))));
}
