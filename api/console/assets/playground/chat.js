// A group chat in which the user sends and opens packets, through the same API as any app.
import { get, path, post } from "../api.js";
import { h, openFormDialog, poll, renderField, setChildren } from "../dom.js";
import { formatMoney, formatTime, parseYuan } from "../format.js";
import { t } from "../i18n.js";
import { members, renderAvatar } from "./members.js";
import { openPacketDialog } from "./packet-dialog.js";

const group = "playground";
const depositAmount = 20000;
/** The server stores these with the idempotency key, so the next attempt needs a new key. */
const storedRejections = new Set(["insufficient_funds", "limit_exceeded", "invalid_request", "account_frozen"]);
let currentUser = members[0];

document.head.append(h("link", { rel: "stylesheet", href: "playground/style.css" }));

/** @param {number} amount @param {string} key */
const deposit = (amount, key) => post(path`/v1/accounts/${currentUser}/deposits`, { amount }, key);

/** @param {() => Promise<unknown>} onSent */
function openSendDialog(onSent) {
  let key = crypto.randomUUID(); // constant across retries, so that a double click sends one packet
  const kind = h("select", {}, ...["lucky", "equal"].map((value) => h("option", { value }, t(value))));
  const [amount, shares] = [h("input", { inputmode: "decimal", required: true, value: "8.88" }), h("input", { type: "number", min: 1, required: true, value: 4 })];
  const [message, passphrase] = [h("input", { maxlength: 128, value: t("Happy New Year!") }), h("input", { maxlength: 128, autocomplete: "off" })];
  openFormDialog(t("Send a red packet"), t("Send"), [
    renderField(t("Total, in yuan"), amount), renderField(t("Shares"), shares), renderField(t("Kind"), kind), renderField(t("Greeting"), message), renderField(t("Passphrase (optional)"), passphrase),
  ], async () => {
    await post("/v1/packets", {
      sender_id: currentUser, group_id: group, kind: kind.value, amount: parseYuan(amount.value), count: Number(shares.value), message: message.value, passphrase: passphrase.value,
    }, key).catch((error) => {
      if (storedRejections.has(error.code)) key = crypto.randomUUID();
      throw error;
    });
    await onSent();
  });
}

/** Creates a packet's chat message. Updates reuse its elements, so that it keeps the keyboard focus. @param {Packet} packet @param {() => unknown} onChange */
function createMessage(packet, onChange) {
  const state = h("small");
  const element = h("li", {}, renderAvatar(packet.sender_id), h("div", {},
    h("p", { class: "sender" }, h("bdi", {}, packet.sender_id), ` · ${formatTime(packet.created_at)}`),
    h("button", { class: "packet", onclick: () => openPacketDialog(packet, currentUser, onChange) },
      h("img", { src: "icon.svg", alt: "" }), h("span", {}, h("b", {}, packet.message || t("A red packet")), state))));
  return {
    element,
    /** @param {Packet} current */
    update(current) {
      element.className = `${current.sender_id === currentUser ? "own" : ""} ${current.status === "open" ? "" : "closed"}`;
      setChildren(state, current.status === "open" ? t("{0} of {1} left", current.count - current.claimed_count, current.count) : t(current.status));
    },
  };
}

/** @type {Page} */
export function renderChatPage(root, _query, signal) {
  /** @type {Map<string, ReturnType<typeof createMessage>>} */
  const messagesByPacket = new Map();
  const [messages, balance] = [h("ol", { class: "messages" }), h("b", { class: "balance" })];
  const hint = h("li", { class: "hint" }, t("Send a packet, then switch to someone else and open it."));

  async function refresh() {
    const user = currentUser;
    /** @type {[List<Packet>, Account]} */
    const [packets, account] = await Promise.all([get(path`/v1/groups/${group}/packets?limit=30`), get(path`/v1/accounts/${user}`)]);
    if (user === currentUser) setChildren(balance, formatMoney(account.available));
    for (const packet of packets.items.reverse()) {
      let message = messagesByPacket.get(packet.id);
      if (!message) {
        message = createMessage(packet, refresh);
        messagesByPacket.set(packet.id, message);
        messages.append(message.element);
        messages.scrollTop = messages.scrollHeight;
      }
      message.update(packet);
    }
  }
  /** The initial deposit has a fixed idempotency key, so each member receives it once. @param {string} user */
  async function switchUser(user) {
    currentUser = user;
    await deposit(depositAmount, "playground-welcome");
    await refresh();
  }

  messages.append(hint);
  setChildren(root, h("section", { class: "chat" },
    h("header", {}, h("h2", {}, t("New Year's Eve")), h("p", {}, t("Balance"), " ", balance)),
    h("fieldset", { class: "members" }, h("legend", {}, t("You are")), ...members.map((user) =>
      h("label", {}, h("input", { type: "radio", name: "me", "aria-label": user, checked: user === currentUser, onchange: () => switchUser(user) }), renderAvatar(user), user))),
    messages,
    h("footer", {},
      h("button", { onclick: () => deposit(depositAmount, crypto.randomUUID()).then(refresh) }, t("Top up {0}", formatMoney(depositAmount))),
      h("button", { class: "primary", onclick: () => openSendDialog(refresh) }, t("Send a red packet")))));
  poll(signal, 1000, refresh);
  return switchUser(currentUser);
}
