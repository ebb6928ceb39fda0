import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import t from "tap";
import { PROJECT_DIR } from "../support/index.js";

const pagesIn = (folder) =>
  readdirSync(join(PROJECT_DIR, folder))
    .filter((name) => name.endsWith(".md"))
    .map((name) => join(folder, name));
const read = (page) => readFileSync(join(PROJECT_DIR, page), "utf8");
const exists = (path) => existsSync(join(PROJECT_DIR, path));
const captured = (text, pattern) => [...text.matchAll(pattern)].map(([, found]) => found);
const withoutCodeBlocks = (text) => text.replace(/^```.*?^```/gms, "");

/** The anchors that GitHub gives a page's headings. */
function anchorsOf(page) {
  const headings = captured(withoutCodeBlocks(read(page)), /^#+ (.+)$/gm);
  return headings.map((heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );
}

function resolves(page, link) {
  const [path, anchor] = link.split("#");
  const target = path ? join(dirname(page), path) : page;
  return exists(target) && (anchor === undefined || anchorsOf(target).includes(anchor));
}

const pages = [...pagesIn("."), ...pagesIn("docs")];

/** Each match of `pattern` in all pages for which `isGood` fails. */
function broken(t, textOf, pattern, isGood) {
  const found = pages.flatMap((page) => captured(textOf(page), pattern).map((match) => [page, match]));
  t.ok(found.length > 0, "there is something to check");
  return found.filter(([page, match]) => !isGood(page, match)).map((pair) => pair.join(": "));
}

t.test("every relative link and anchor resolves", async (t) => {
  const prose = (page) => withoutCodeBlocks(read(page));
  t.strictSame(broken(t, prose, /\]\((?!\w+:)([^)\s]+)\)/g, resolves), []);
});

t.test("every path into the repository exists", async (t) => {
  const path = /[`\s]((?:src|python|native-tests|harness|scripts|bench|demo|conf)\/(?:[\w./-]*[\w/])?)/g;
  t.strictSame(
    broken(t, read, path, (_page, found) => exists(found)),
    [],
  );
});

t.test("the architecture page has the layers that the linter holds", async (t) => {
  const [, linted] = read(".dependency-cruiser.js").match(/LAYERS = \[(.*?)\n\];/s);
  const [, documented] = read("docs/architecture.md").match(/\n## Layers\n(.*?)\n## /s);
  t.strictSame(
    captured(documented, /^\| (`[^|]+) \|/gm).map((row) => captured(row, /`(.+?)`/g)),
    captured(linted, /\[(.+?)\]/gs).map((layer) => captured(layer, /"(.+?)"/g)),
  );
});
