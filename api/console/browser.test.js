// Drives the console in headless Chromium. test/e2e/deploy/console_test.go prepares the ledger and runs this.
// With SCREENSHOTS set to a directory, it also saves a screenshot of each page.
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { translations } from "./assets/zh-CN.js";

const { CHROMIUM, DEV_LINK, SERVE_URL, KEY, MARKUP, REVERSED_PACKET, SCREENSHOTS } = process.env;
const browser = await chromium.launch({ executablePath: CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });
after(() => browser.close());

// openPage fails the test on a script error, a policy violation, or a request to any other server.
async function openPage(t, url, options) {
  const page = await (await browser.newContext({ locale: "en-GB", viewport: { width: 1200, height: 800 }, ...options })).newPage();
  const errors = [];
  page.setDefaultTimeout(300000);
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => message.type() === "error" && !message.text().includes("status of 4") && errors.push(message.text()));
  page.on("request", (request) => request.url().startsWith(new URL(url).origin) || errors.push(request.url()));
  t.after(async () => {
    await page.close();
    assert.deepEqual(errors, []);
  });
  await page.goto(url);
  return page;
}

async function checkPage(page, name) {
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth - innerWidth), 0, `${name} is wider than the viewport`);
  assert.equal(await page.locator("img[src=x]").count(), 0, "user input was parsed as markup");
  if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${name}.png`, animations: "disabled" });
}

const getButton = (page, name) => page.getByRole("button", { name, exact: true });

test("a packet is sent and opened by keyboard on a phone, and the other members' claims are displayed", async (t) => {
  const page = await openPage(t, DEV_LINK, { viewport: { width: 375, height: 720 }, deviceScaleFactor: 2 });
  await page.locator(".balance", { hasText: "¥200.00" }).waitFor();
  assert.ok(!page.url().includes(KEY), "the key was not removed from the URL");
  await page.locator(".packet", { hasText: MARKUP }).waitFor();

  await getButton(page, "Send a red packet").press("Enter");
  await page.getByLabel("Total, in yuan").fill("19.9");
  await page.keyboard.press("Enter");
  await page.locator(".balance", { hasText: "¥180.10" }).waitFor();
  // A poll can show the balance while the form is still open, and the modal form blocks keyboard input to the page.
  await page.locator("dialog").waitFor({ state: "detached" });
  await page.getByRole("radio", { name: "alice" }).press("ArrowRight");
  await page.locator(".balance", { hasText: "¥200.00" }).waitFor();
  await checkPage(page, "chat");
  await page.locator(".packet", { hasText: "Happy New Year!" }).press("Enter");
  await getButton(page, "Open").waitFor();
  await checkPage(page, "unopened");
  await page.keyboard.press("Enter");
  await page.locator(".claims li", { hasText: "bob" }).waitFor();
  await page.keyboard.press("Enter");

  await page.getByText("Luckiest").waitFor();
  await page.getByText("4 of 4 opened, ¥19.90 of ¥19.90, gone in").waitFor();
  await checkPage(page, "opened");
  const claimedAmount = Number((await page.locator(".prize").textContent()).replace(/\D/g, ""));
  await page.keyboard.press("Escape");
  await page.locator(".balance", { hasText: `¥${((20000 + claimedAmount) / 100).toFixed(2)}` }).waitFor();

  await getButton(page, "中文").click();
  await getButton(page, "发红包").waitFor();
  assert.equal(await page.locator("html").getAttribute("lang"), "zh-CN");
  for (const [name, heading] of [["总览", "降级"], ["卡单", "卡单"], ["结算", "结算"]]) {
    await page.getByRole("link", { name }).click();
    await page.getByRole("heading", { name: heading }).waitFor();
    await checkPage(page, `phone-${name}`);
  }
});

test("an operator signs in to a serve node and inspects a payout, a batch and a failed task", async (t) => {
  const page = await openPage(t, SERVE_URL);
  const key = page.getByLabel("An admin or auditor key");
  await key.fill("wrong");
  await key.press("Enter");
  await page.getByText("That key is not valid.").waitFor();
  await key.fill(KEY);
  await key.press("Enter");

  await page.getByText("passed").waitFor();
  assert.equal(await page.getByRole("link", { name: "Playground" }).count(), 0);
  assert.equal((await page.request.get(`${SERVE_URL}/console/playground/chat.js`)).status(), 404);
  await page.locator("polyline[points*=' ']").first().waitFor({ state: "attached" });
  await getButton(page, "Change L2").click();
  await page.getByLabel("Mode").selectOption("on");
  await page.getByLabel("Reason").fill("a drill");
  await getButton(page, "Confirm").click();
  await page.locator(".properties .badge", { hasText: "L2" }).waitFor();
  await checkPage(page, "overview");

  await page.getByRole("link", { name: "Search" }).click();
  await page.getByLabel("Packet or user id").fill(REVERSED_PACKET);
  await page.keyboard.press("Enter");
  const steps = page.locator(".sagas > li", { hasText: MARKUP }).locator(".steps li");
  await steps.first().waitFor();
  assert.deepEqual(await steps.allTextContents(),
    ["✓ reserve", "✓ deduct", "✓ coupon", "✕ notifyapp rejected", "↩ coupon", "↩ deduct", "↩ reserve", "↩ failure notice", "reversed"]);
  await checkPage(page, "search");
  await page.locator("tr", { hasText: "share.deducted" }).first().getByRole("link").first().click();
  await page.locator(".properties div", { hasText: /^In flight¥1\.00$/ }).waitFor();
  await page.locator(".sagas").getByRole("link", { name: MARKUP }).click();
  await page.getByRole("heading", { name: MARKUP }).waitFor();

  await page.getByRole("link", { name: "Settlement" }).click();
  await page.getByRole("link", { name: /^BT_/ }).click();
  await page.getByText("missing in log").waitFor();
  await checkPage(page, "batch");

  await page.getByRole("link", { name: "Stuck work" }).click();
  await page.getByText("the receiver returned HTTP status 500").first().waitFor();
  await checkPage(page, "tasks");
  await getButton(page, "Retry").first().click();
  await page.getByLabel("Reason").fill("the app is back");
  await page.keyboard.press("Enter");
  await page.getByText("Redriven: 1").waitFor();
});

test("every phrase has a Chinese translation", () => {
  const phrases = readdirSync("assets", { recursive: true }).filter((file) => file.endsWith(".js"))
    .flatMap((file) => [...readFileSync(`assets/${file}`, "utf8").matchAll(/\bt\("([^"]+)"/g)].map((match) => match[1]));
  assert.ok(phrases.length > 50);
  assert.deepEqual(phrases.filter((phrase) => !translations.has(phrase)), []);
});
