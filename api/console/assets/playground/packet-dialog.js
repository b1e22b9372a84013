// The dialog in which the user claims a share of a packet, and then sees its claims update live.
import { ApiError, get, path, post, watchStream } from "../api.js";
import { getErrorMessage, h, openDialog, poll, renderField, runAndReportErrors, setChildren } from "../dom.js";
import { formatMoney, formatTime } from "../format.js";
import { t } from "../i18n.js";
import { renderLink } from "../search.js";
import { members, renderAvatar } from "./members.js";

/** @param {Claim} claim @param {Packet} packet */
const renderClaim = (claim, packet) => h("li", {}, renderAvatar(claim.user_id),
  h("div", {}, h("bdi", {}, claim.user_id), h("small", {}, `${formatTime(claim.claimed_at)} · ${t(claim.status)}`)),
  h("div", { class: "claim-amount" }, h(claim.status === "reversed" ? "s" : "b", {}, formatMoney(claim.amount)),
    claim.user_id === packet.luckiest_user_id && h("small", { class: "luckiest" }, `👑 ${t("Luckiest")}`)));

/** @param {Packet} packet */
const formatProgress = (packet) => t("{0} of {1} opened, {2} of {3}", packet.claimed_count, packet.count, formatMoney(packet.claimed_amount), formatMoney(packet.amount)) +
  (packet.emptied_in_ms === null ? "" : t(", gone in {0}s", (packet.emptied_in_ms / 1000).toFixed(1)));

/** @param {Packet} packet @param {string} currentUser @param {() => unknown} onChange */
export async function openPacketDialog(packet, currentUser, onChange) {
  const url = path`/v1/packets/${packet.id}`;
  /** @returns {Promise<[Packet, List<Claim>]>} */
  const loadPacketAndClaims = () => Promise.all([get(url), get(`${url}/claims?limit=1000`)]);
  const [initialPacket, { items: initialClaims }] = await loadPacketAndClaims();

  const body = h("div");
  const dialog = openDialog(t("A red packet"), "packet-dialog", body);
  const dialogController = new AbortController();
  dialog.addEventListener("close", () => {
    dialogController.abort();
    runAndReportErrors(onChange);
  });
  const renderHeader = () => h("div", { class: "packet-header" }, renderAvatar(packet.sender_id), h("p", {}, t("From {0}", packet.sender_id)), h("h2", {}, packet.message));
  const passphrase = h("input", { autocomplete: "off" });
  const claim = (/** @type {string} */ user) => post(`${url}/claims`, { user_id: user, group_id: "playground", passphrase: passphrase.value });

  /** Each other member claims after a random delay of up to two seconds. Rejected claims are ignored. */
  const claimAsOtherMembers = () => Promise.allSettled(members.filter((user) => user !== currentUser).map(async (user) => {
    await new Promise((resolve) => setTimeout(resolve, Math.random() * 2000));
    await claim(user);
  }));

  function showClaims() {
    const [prize, summary, claims] = [h("p", { class: "prize" }), h("p", { class: "progress", role: "status" }), h("ol", { class: "claims" })];
    const claimOthersButton = h("button", { class: "primary", onclick: claimAsOtherMembers }, t("Let the others grab"));
    dialog.classList.add("opened");
    setChildren(body, renderHeader(), prize, summary, claims, h("footer", {}, claimOthersButton, h("small", {}, renderLink("packet", packet.id))));
    claimOthersButton.focus();
    const refresh = async () => {
      const [current, { items }] = await loadPacketAndClaims();
      const ownClaim = items.find((c) => c.user_id === currentUser && c.status !== "reversed");
      setChildren(prize, ownClaim ? formatMoney(ownClaim.amount) : h("small", {}, t(current.status)));
      setChildren(summary, formatProgress(current));
      setChildren(claims, ...items.map((c) => renderClaim(c, current)));
      claimOthersButton.hidden = current.status !== "open";
    };
    // Read models may lag behind the event stream, so a poll fetches the last change.
    poll(dialogController.signal, 1000, refresh);
    return watchStream(`${url}/events`, dialogController.signal, refresh);
  }

  if (initialPacket.status !== "open" || initialClaims.some((c) => c.user_id === currentUser)) return showClaims();
  const errorMessage = h("p", { class: "error-message", role: "alert" });
  const openButton = h("button", { class: "open-button", "aria-label": t("Open") }, "開");
  async function openPacket() {
    openButton.classList.add("spinning");
    const animationsFinished = Promise.allSettled(openButton.getAnimations().map((animation) => animation.finished));
    const failure = await claim(currentUser).then(() => null, (error) => error);
    await animationsFinished;
    openButton.classList.remove("spinning");
    if (!failure || (failure instanceof ApiError && ["sold_out", "expired", "cancelled"].includes(failure.code))) return showClaims();
    setChildren(errorMessage, failure instanceof ApiError && failure.code === "wrong_passphrase" ? t(failure.code) : getErrorMessage(failure));
  }
  setChildren(body, h("form", { onsubmit: openPacket }, renderHeader(), openButton, packet.has_passphrase && renderField(t("Passphrase"), passphrase), errorMessage));
  (packet.has_passphrase ? passphrase : openButton).focus();
}
