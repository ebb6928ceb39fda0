import { request } from "node:http";
import t from "tap";
import { stateResults } from "../../harness/state-results.js";
import { without } from "../health/helpers.js";
import { createSite, sharedKeyPair } from "../support/index.js";
import { openBrowser, openTab } from "./browser.js";
import { report, serve } from "./helpers.js";

const html = (name) => `<img src=x onerror="document.title='${name}'"><b id=injected>`;
const [SECRET, ARGUMENT] = ["pillar-secret-7f3a", "argument-secret-91c2"];

function statusOf(url, options) {
  return new Promise((resolve, reject) => {
    request(url, { agent: false, ...options }, (response) => resolve(response.resume().statusCode))
      .on("error", reject)
      .end();
  });
}

t.test("brine-fleet serve", async (t) => {
  const site = await createSite(t);
  site.write("pillar/top.sls", "base: {'*': [db]}");
  site.write("pillar/db.sls", `password: ${SECRET}`);
  await site.startBrine();
  const { url } = await serve(site);

  await t.test("it wants its token, a loopback name and a GET", async (t) => {
    const { origin, hostname } = new URL(url);
    t.equal(hostname, "127.0.0.1");
    for (const path of ["", "api/fleet", "style.css"]) {
      t.equal(await statusOf(url + path), 200);
      t.equal(await statusOf(`${origin}/${path}`), 403);
      t.equal(await statusOf(`${url.slice(0, -2)}/${path}`), 403);
      t.equal(await statusOf(url + path, { headers: { host: "localhost.example" } }), 403);
      t.equal(await statusOf(url + path, { method: "POST" }), 405);
    }
    t.equal(await statusOf(url, { headers: { host: "localhost:9000" } }), 200, "through a tunnel");
    t.equal(await statusOf(`${url}api/drain`), 404);
    t.equal(await statusOf(url, { path: `${new URL(url).pathname}../package.json` }), 404);
    t.match(await site.run("brine-fleet", ["serve", "--port", new URL(url).port]), { code: 1, stderr: "EADDRINUSE" });
  });

  const skip = without("chromium");
  await t.test("in Chromium", { skip }, async (t) => {
    const { page, requests, errors } = await openTab(await openBrowser(site), url);
    const region = (name) => page.getByRole("region", { name, exact: true });
    const sees = (where, text) => where.filter({ hasText: text }).first().waitFor();
    const answers = [];
    page.on("response", (response) =>
      response.text().then(
        (text) => answers.push(text),
        () => {},
      ),
    );
    await sees(page.locator("main"), "No minion's key is accepted yet");

    const release = [];
    const comment = `${html("comment")} ${SECRET} ${ARGUMENT}`;
    const applies = {
      "<i>bad": (call) => {
        call.retcode = 2;
        return stateResults([{ id: html("id"), name: `login ${SECRET}`, result: false, comment }]);
      },
      good: () => stateResults([{ id: "motd" }]),
      slow: () => new Promise((resolve) => release.push(resolve)),
    };
    const grains = { saltversion: html("v"), osfinger: html("os") };
    const [, good] = await site.startCrowd(3, (number) => {
      const [id, apply] = Object.entries(applies)[number - 1];
      return { id, grains, functions: { "state.apply": apply } };
    });
    await site.createSimulated("absent");
    const arg = [{ __kwarg__: true, note: ARGUMENT }];
    const { jid } = await site.publish({ cmd: "brine_publish", deliver_within_ms: 3_600_000, fun: "state.apply", arg });

    await region("Recent jobs").getByRole("button").press("Enter");
    for (const text of [/bad\s*failed/, /good\s*returned/, /slow\s*running/, /absent\s*waiting/]) {
      await sees(region("Job").getByRole("button"), text);
    }
    release[0](stateResults([{ id: "motd" }]));
    await sees(region("Job").getByRole("button"), /slow\s*returned/);
    await site.run("brine-run", ["jobs.cancel", jid]);
    await sees(region("Job").getByRole("button"), /absent\s*did not run/);
    await sees(region("Job"), `brine --retry ${jid}`);
    await sees(page.locator("header"), "master ready");

    await page.keyboard.press("Escape");
    await page.keyboard.press("/");
    await page.keyboard.type("BAD");
    await region("Fleet").getByText("good").waitFor({ state: "detached" });
    await region("Fleet").getByRole("button").press("Enter");
    for (const text of [html("v"), html("os"), html("id"), `${html("comment")} *** ***`])
      await sees(region("Minion"), text);
    t.equal(await page.locator("img, #injected").count(), 0, "a minion's text stays text");
    t.equal(await page.title(), "Brine fleet");
    await page.keyboard.press("Escape");
    t.match(await page.locator(":focus").textContent(), "<i>bad", "focus goes back to where it was");
    await page.keyboard.press("Escape");

    await page.getByRole("button", { name: "1 failed", exact: true }).press("Enter");
    await report(good, [{ id: "motd", result: false }]);
    await sees(region("Fleet").getByRole("button"), /good\s*failed/);
    t.equal(await region("Fleet").getByRole("button").count(), 2, "the filter holds while the page changes");

    const { publicKey } = await sharedKeyPair();
    for (let number = 1; number <= 100; number++) site.acceptKey(`web${number}`, publicKey);
    await page.getByRole("button", { name: "104 all" }).click();
    for (const key of ["End", "ArrowLeft", "Enter"]) await page.locator("canvas").press(key);
    await sees(region("Minion").getByRole("heading"), "web99");

    await report(good, [{ id: "motd" }]);
    await page.getByRole("searchbox").fill("good");
    await sees(page.getByRole("row"), /good.*passed since: motd/);
    await page.getByRole("searchbox").fill("");
    await site.publish({ cmd: "brine_publish", deliver_within_ms: 3_600_000, tgt: "web*" });
    await region("Recent jobs").getByRole("button", { name: "test.ping" }).click();
    await sees(region("waiting"), /100 waiting\s*web1web2.*and 52 more/);

    t.strictSame(errors, []);
    t.strictSame(
      requests.filter((asked) => !asked.startsWith(url)),
      [],
      "nothing comes from outside",
    );
    t.ok(answers.some((text) => text.includes("onerror")));
    t.notMatch(answers.join(), RegExp(`${SECRET}|${ARGUMENT}`));

    await site.master.stop();
    await sees(page.getByRole("alert"), "Not live: no Brine master is running");
  });
});
