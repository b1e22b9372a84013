// The chat's members. The user acts as one of them at a time.
import { h } from "../dom.js";

const avatarsByUser = new Map([["alice", "🐑"], ["bob", "🐯"], ["chen", "🐲"], ["dina", "🐰"], ["emil", "🐵"], ["fang", "🐼"]]);

export const members = [...avatarsByUser.keys()];

/** @param {string} user */
export const renderAvatar = (user) => h("span", { class: "avatar", "aria-hidden": "true" }, avatarsByUser.get(user) ?? "🙂");
