// Formats and parses amounts and times. Amounts are always integers in minor units.
import { language, t } from "./i18n.js";

/** Only CNY is known to have two decimals; other currencies are shown in minor units. @param {number} minorUnits @param {string} currency */
export function formatMoney(minorUnits, currency = "CNY") {
  if (currency !== "CNY") return `${formatNumber(minorUnits)} ${currency}`;
  const digits = String(minorUnits).padStart(3, "0");
  return `¥${BigInt(digits.slice(0, -2)).toLocaleString(language)}.${digits.slice(-2)}`;
}

/** @param {string} yuan */
export function parseYuan(yuan) {
  const parts = /^(\d{1,12})(?:\.(\d{1,2}))?$/.exec(yuan.normalize("NFKC").trim());
  if (!parts) throw new Error(t("Write the amount in yuan, such as 8.88."));
  return Number(parts[1] + (parts[2] ?? "").padEnd(2, "0"));
}

/** @param {number} n */
export const formatNumber = (n) => n.toLocaleString(language, { maximumFractionDigits: Math.abs(n) < 10 ? 1 : 0 });

/** Uses the browser's time zone. The Swedish locale formats dates as ISO 8601. @param {string} time */
export const formatDateTime = (time) => new Date(time).toLocaleString("sv", {
  year: "numeric", month: "2-digit", day: "2-digit", hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3,
}).replace(",", ".");

/** @param {string} time */
export const formatTime = (time) => new Date(time).toLocaleTimeString(language, { hour12: false });
