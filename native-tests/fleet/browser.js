import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

/** Chromium that looks up no name and calls nobody. It closes with the site. */
export async function openBrowser(site) {
  const executablePath = execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim();
  const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath, args });
  site.onClose(() => browser.close());
  return browser;
}

/** A tab, with each address that it asks for and each error that it meets. */
export async function openTab(browser, url, options) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 }, ...options });
  const [requests, errors] = [[], []];
  page.setDefaultTimeout(120_000);
  page.on("request", (request) => requests.push(request.url()));
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("console", (message) => message.type() === "error" && errors.push(message.text()));
  await page.goto(url);
  return { page, requests, errors };
}
