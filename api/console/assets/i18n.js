// Localization. The translation keys are English phrases and API codes.
import { translations } from "./zh-CN.js";

export let language = localStorage.getItem("language") ?? (navigator.language.startsWith("zh") ? "zh-CN" : "en");

export function switchLanguage() {
  language = language === "en" ? "zh-CN" : "en";
  localStorage.setItem("language", language);
}

/** Translates a phrase or a code, and substitutes values for {0}, {1}, ... @param {string} phrase @param {(string | number)[]} values */
export function t(phrase, ...values) {
  const text = (language !== "en" && translations.get(phrase)) || phrase.replaceAll("_", " ");
  return text.replace(/\{(\d)\}/g, (_, i) => String(values[i]));
}
