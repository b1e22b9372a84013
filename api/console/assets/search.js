// A packet or an account at a chosen time: its state, its sagas and its events.
import { get, path } from "./api.js";
import { h, renderBadge, renderCard, renderField, renderProperties, renderTable, setChildren } from "./dom.js";
import { formatDateTime, formatMoney } from "./format.js";
import { t } from "./i18n.js";

/** @param {"packet" | "account"} kind @param {string | undefined} id */
export const renderLink = (kind, id) => id && h("a", { href: `#search?${new URLSearchParams({ kind, id })}` }, h("bdi", {}, id));

const outcomeSymbols = /** @type {Record<string, string>} */ ({ done: "✓", refused: "✕", undone: "↩" });

/** Renders one claim's steps, rejections and compensations in log order. @param {TimelineEntry[]} entries */
function renderSaga(entries) {
  const [{ user_id, amount, currency }] = entries;
  const finalEntry = entries.find((e) => e.type === "claim.paid" || e.type === "claim.reversed");
  const statusBadge = !finalEntry ? renderBadge(t("pending"), "warning") : finalEntry.type === "claim.paid" ? renderBadge(t("paid"), "success") : renderBadge(t("reversed"), "error");
  return h("li", {}, h("div", { class: "claim-summary" }, renderLink("account", user_id), h("b", {}, formatMoney(amount ?? 0, currency))),
    h("ol", { class: "steps" },
      ...entries.flatMap(({ step, outcome, reason, at }) => !step || !outcome ? [] : [
        h("li", { class: outcome, title: `${t(outcome)} ${formatDateTime(at)}` },
          `${outcomeSymbols[outcome]} ${step === "notify" && outcome === "undone" ? t("failure notice") : t(step)}`, outcome === "refused" && h("small", {}, t(reason ?? outcome))),
      ]),
      h("li", { class: "end" }, statusBadge)));
}

/** @param {TimelineEntry[]} entries */
function renderSagas(entries) {
  const claims = entries.filter((e) => e.type === "share.claimed");
  const payoutEntries = entries.filter((e) => e.step || e.type.startsWith("claim."));
  return claims.length > 0 && renderCard(t("Sagas"), h("ul", { class: "sagas" }, ...claims.map((claim) => renderSaga([claim, ...payoutEntries.filter((e) => e.user_id === claim.user_id)]))));
}

/** @param {PacketState} state */
const renderPacketState = (state) => [renderProperties([
  [t("Status"), t(state.status)], [t("Sender"), renderLink("account", state.sender_id)], [t("Kind"), t(state.kind)], [t("Shares"), `${state.claimed_count} / ${state.count}`],
  [t("Amount"), formatMoney(state.amount, state.currency)], [t("Unclaimed"), formatMoney(state.unclaimed_amount, state.currency)], [t("In flight"), formatMoney(state.in_flight_amount, state.currency)],
  [t("Paid"), formatMoney(state.paid_amount, state.currency)], [t("Refunded"), formatMoney(state.refunded_amount, state.currency)],
])];

/** @param {AccountState} state */
const renderAccountState = (state) => [
  state.frozen && h("p", {}, renderBadge(t("account_frozen"), "error")),
  renderTable([t("Available"), t("Pending"), t("Coupons"), t("Withdrawing")],
    state.wallets.map((wallet) => [wallet.available, wallet.pending, wallet.coupons, wallet.withdrawing].map((amount) => formatMoney(amount, wallet.currency)))),
];

/** The value of a datetime-local input for an instant. @param {string} time */
const formatLocalInput = (time) => new Date(Date.parse(time) - new Date(time).getTimezoneOffset() * 60000).toISOString().slice(0, 23);

/** @type {Page} */
export async function renderSearchPage(root, query) {
  const [id, at, cursor] = ["id", "at", "cursor"].map((name) => query.get(name) ?? "");
  const isPacket = (query.get("kind") ?? (/^RP_\d+$/.test(id) ? "packet" : "account")) === "packet";
  const buildSearchHash = (/** @type {Record<string, string>} */ parameters) => `#search?${new URLSearchParams(parameters)}`;
  const idInput = h("input", { type: "search", required: true, value: id });
  const atInput = h("input", { type: "datetime-local", step: "any", value: at && formatLocalInput(at) });
  const search = () => {
    const hash = buildSearchHash({ id: idInput.value, at: atInput.value && new Date(atInput.value).toISOString() });
    if (location.hash === hash) dispatchEvent(new Event("hashchange"));
    location.hash = hash;
  };
  setChildren(root, h("form", { class: "card row", onsubmit: search },
    renderField(t("Packet or user id"), idInput), renderField(t("As it was at (optional)"), atInput), h("button", { class: "primary" }, t("Search"))));
  if (!id) return;

  const options = new URLSearchParams({ limit: "50", ...(at && { at }), ...(cursor && { cursor }), ...(!isPacket && { order: "newest" }) });
  /** @type {Timeline<PacketState & AccountState>} */
  const timeline = await get(`${isPacket ? path`/v1/audit/packets/${id}` : path`/v1/audit/accounts/${id}`}?${options}`);
  const subject = { kind: isPacket ? "packet" : "account", id };
  root.append(h("div", {},
    renderCard(`${id} · ${formatDateTime(timeline.at)}`, ...(isPacket ? renderPacketState : renderAccountState)(timeline.state)),
    renderSagas(timeline.items),
    renderCard(t("Events"),
      renderTable([t("Time"), t("Event"), isPacket ? t("User") : t("Packet"), t("Amount"), t("Cause"), t("Actor"), t("Trace")], timeline.items.map((e) => [
        h("a", { href: buildSearchHash({ ...subject, at: e.at }), title: t("Show the state just after this event") }, formatDateTime(e.at)), h("code", {}, e.type),
        isPacket ? renderLink("account", e.user_id) : renderLink("packet", e.packet_id), e.amount !== undefined && formatMoney(e.amount, e.currency),
        e.reason, e.actor, h("code", {}, e.trace_id),
      ])),
      timeline.next_cursor && h("p", {}, h("a", { href: buildSearchHash({ ...subject, at: timeline.at, cursor: timeline.next_cursor }) }, t("Next page"))))));
}
