// Calls the API with the user's API key, which is stored in sessionStorage.
import { t } from "./i18n.js";

export class ApiError extends Error {
  /** @param {{code: string, detail: string}} problem */
  constructor(problem) {
    super(problem.detail);
    this.code = problem.code;
  }
}

export const isSignedIn = () => sessionStorage.getItem("key") !== null;

/** @param {string | null} key */
export function setKey(key) {
  if (key === null) sessionStorage.removeItem("key");
  else sessionStorage.setItem("key", key);
  dispatchEvent(new Event("keychange"));
}

/** Builds a path, and URL-encodes the interpolated values. @param {TemplateStringsArray} parts @param {string[]} values */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** The latest consistency token of each shard, so that reads reflect the user's own writes. @type {Map<string, string>} */
const consistencyTokens = new Map();

/** @param {string} url @param {RequestInit & {headers?: Record<string, string>}} init */
async function sendRequest(url, init = {}) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("key")}`, "Consistency-Token": [...consistencyTokens.values()].join(), ...init.headers };
  const response = await fetch(`..${url}`, { ...init, headers });
  if (response.status === 401) {
    setKey(null);
    throw new Error(t("That key is not valid."));
  }
  if (!response.ok) throw new ApiError(await response.json());
  const token = response.headers.get("Consistency-Token");
  if (token) consistencyTokens.set(token.split(".")[0], token);
  return response;
}

/** @template T @param {string} url @returns {Promise<T>} */
export const get = async (url) => (await sendRequest(url)).json();

/** @template T @param {string} url @param {object} body @param {string} [key] The idempotency key. @returns {Promise<T>} */
export const post = async (url, body, key) =>
  (await sendRequest(url, { method: "POST", body: JSON.stringify(body), headers: key ? { "Idempotency-Key": key } : {} })).json();

/** Calls onChange whenever the event stream delivers data. EventSource cannot send an Authorization header. @param {string} url @param {AbortSignal} signal @param {() => unknown} onChange */
export async function watchStream(url, signal, onChange) {
  const reader = (await sendRequest(url, { signal })).body?.getReader();
  while (reader && !(await reader.read()).done) await onChange();
}
