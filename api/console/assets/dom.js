// DOM helpers. They create only elements and text nodes, so user input is never parsed as markup.
import { t } from "./i18n.js";

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes A function value is an event listener, as in onclick.
 * @param {Child[]} children
 */
function initElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.addEventListener(name.slice(2), (event) => {
        if (name === "onsubmit") event.preventDefault();
        runAndReportErrors(() => value(event));
      });
    } else if (value !== false && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  setChildren(element, ...children);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => initElement(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export const svg = (tag, attributes = {}, ...children) =>
  initElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {Element} element @param {Child[]} children */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flatMap((c) => (c || c === 0 ? [c instanceof Node ? c : String(c)] : [])));
}

/** @param {string} id */
export const getById = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

let noticeTimer = 0;

/** @param {string} text */
export function showNotice(text) {
  getById("notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => setChildren(getById("notice")), 6000);
}

/** @param {unknown} error */
export const getErrorMessage = (error) => (error instanceof Error ? error.message : String(error));

/** Runs action, and displays its error as a notice. @param {() => unknown} action */
export async function runAndReportErrors(action) {
  try {
    await action();
  } catch (error) {
    if (!(error instanceof DOMException && error.name === "AbortError")) showNotice(getErrorMessage(error));
  }
}

/** Runs action immediately, and again intervalMs after each run, until signal is aborted. @param {AbortSignal} signal @param {number} intervalMs @param {() => unknown} action */
export async function poll(signal, intervalMs, action) {
  while (!signal.aborted) {
    await runAndReportErrors(action);
    await new Promise((resolve) => setTimeout(resolve, intervalMs));
  }
}

/** @param {string} label @param {HTMLElement} control */
export const renderField = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/** @param {string} title @param {Child[]} children */
export const renderCard = (title, ...children) => h("section", { class: "card" }, h("h2", {}, title), ...children);

/** @param {[string, Child][]} pairs */
export const renderProperties = (pairs) => h("dl", { class: "properties" }, ...pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));

/** @param {string} text @param {"success" | "error" | "warning" | "neutral"} variant */
export const renderBadge = (text, variant) => h("span", { class: `badge ${variant}` }, text);

/** A table that scrolls horizontally on a narrow screen, also by keyboard. @param {string[]} headings @param {Child[][]} rows */
export function renderTable(headings, rows) {
  if (rows.length === 0) return h("p", { class: "muted" }, t("Nothing here."));
  return h("div", { class: "scroll", tabindex: 0 }, h("table", {},
    h("thead", {}, h("tr", {}, ...headings.map((heading) => h("th", { scope: "col" }, heading)))),
    h("tbody", {}, ...rows.map((row) => h("tr", {}, ...row.map((cell) => h("td", {}, cell)))))));
}

/** Opens a modal dialog, which is removed when it closes. @param {string} name @param {string} className @param {Child[]} children */
export function openDialog(name, className, ...children) {
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { class: className, "aria-label": name, onclose: () => dialog.remove() }, ...children,
    h("button", { class: "close", type: "button", "aria-label": t("Close"), onclick: () => dialog.close() }, "×"));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * A form in a dialog. It closes when submit succeeds, and shows the error when it fails.
 * @param {string} title @param {string} submitLabel @param {Child[]} fields @param {() => Promise<unknown>} submit
 */
export function openFormDialog(title, submitLabel, fields, submit) {
  const errorMessage = h("p", { class: "error-message", role: "alert" });
  const dialog = openDialog(title, "form-dialog", h("form", { onsubmit: () => submit().then(() => dialog.close(), (error) => setChildren(errorMessage, getErrorMessage(error))) },
    h("h2", {}, title), ...fields, errorMessage, h("button", { class: "primary" }, submitLabel)));
}

/** Prompts for the reason that is recorded with an operator action. @param {string} title @param {(reason: string) => Promise<unknown>} submit */
export function openReasonDialog(title, submit) {
  const reason = h("input", { required: true, maxlength: 512 });
  openFormDialog(title, t("Confirm"), [renderField(t("Reason, for the log"), reason)], () => submit(reason.value));
}
