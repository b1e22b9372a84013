// The application shell: sign-in, routing and language selection.
import { get, isSignedIn, setKey } from "./api.js";
import { renderBatchesPage } from "./batches.js";
import { getById, h, renderCard, renderField, runAndReportErrors, setChildren } from "./dom.js";
import { language, switchLanguage, t } from "./i18n.js";
import { renderOverviewPage } from "./overview.js";
import { renderSearchPage } from "./search.js";
import { renderTasksPage } from "./tasks.js";

/** @type {{playground: boolean}} */
const config = await (await fetch("config.json")).json();

/** @type {[name: string, title: string, renderPage: Page][]} */
const pages = [["overview", "Overview", renderOverviewPage], ["search", "Search", renderSearchPage], ["stuck", "Stuck work", renderTasksPage], ["batches", "Settlement", renderBatchesPage]];
if (config.playground) pages.unshift(["playground", "Playground", (await import("./playground/chat.js")).renderChatPage]);

/** @type {Page} */
function renderSignInPage(root) {
  const key = h("input", { type: "password", required: true, autocomplete: "off" });
  const submit = () => {
    sessionStorage.setItem("key", key.value.trim());
    return get("/v1/status").then(renderApp);
  };
  setChildren(root, h("form", { class: "narrow", onsubmit: submit },
    renderCard(t("Sign in"), renderField(t("An admin or auditor key"), key), h("button", { class: "primary" }, t("Sign in")))));
  key.focus();
}

let pageController = new AbortController();

function changeLanguage() {
  switchLanguage();
  renderApp();
}

function renderApp() {
  // A key in the URL fragment is removed from the address bar immediately. Browsers never send a fragment to the server.
  const urlKey = new URLSearchParams(location.hash.slice(1)).get("key");
  if (urlKey) {
    sessionStorage.setItem("key", urlKey);
    history.replaceState(null, "", location.pathname);
  }
  const [requestedName, query] = location.hash.slice(1).split("?");
  const [pageName, title, renderPage] = pages.find(([name]) => name === requestedName) ?? pages[0];
  const focusedId = getById("header").contains(document.activeElement) && document.activeElement?.id;
  document.documentElement.lang = language;
  document.title = `${t(title)} · hongbao`;
  setChildren(getById("header"),
    h("h1", {}, h("img", { src: "icon.svg", alt: "" }), "hongbao"),
    isSignedIn() && h("nav", {}, ...pages.map(([name, text]) => h("a", { id: `to-${name}`, href: `#${name}`, "aria-current": name === pageName && "page" }, t(text)))),
    h("button", { id: "language", onclick: changeLanguage }, language === "en" ? "中文" : "English"),
    isSignedIn() && h("button", { onclick: () => setKey(null) }, t("Sign out")));
  if (focusedId) document.getElementById(focusedId)?.focus();

  pageController.abort();
  setChildren(getById("notice"));
  pageController = new AbortController();
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  const root = h("div", { class: pageName });
  setChildren(getById("page"), root);
  runAndReportErrors(() => (isSignedIn() ? renderPage : renderSignInPage)(root, new URLSearchParams(query), pageController.signal));
}

addEventListener("hashchange", renderApp);
addEventListener("keychange", renderApp);
renderApp();
