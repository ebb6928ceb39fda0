import t from "tap";
import { firstHidden, visible } from "../../dist/util/visible-text.js";

t.test("what cannot be seen, or passes for ASCII, is escaped", async (t) => {
  for (const [text, shown] of [
    ["web\u200b1", "web<U+200B>1"],
    ["web\u200d1\ufe0f", "web<U+200D>1<U+FE0F>"],
    ["\ufeffweb\u00ad1\u00a0", "<U+FEFF>web<U+00AD>1<U+00A0>"],
    ["a\u202eb\u2028c\u3164\u2800\u{e0041}", "a<U+202E>b<U+2028>c<U+3164><U+2800><U+E0041>"],
    ["a\n\x1b[2J\x9b", "a\\x0a\\x1b[2J\\x9b"],
    ["w\u0435b1 and h\u03bfst", "w<U+0435>b1 and h<U+03BF>st"],
    ["\u0430\u0440p web-\u04301", "<U+0430><U+0440>p web-<U+0430>1"],
    ["web\uff11 /srv/\ufb01les \u{1d5ba}pp", "web<U+FF11> /srv/<U+FB01>les <U+1D5BA>pp"],
    ["web\u20131 \u201cinfo\u201d a\u2212b", "web<U+2013>1 <U+201C>info<U+201D> a<U+2212>b"],
  ]) {
    t.equal(visible(text), shown);
    t.equal(firstHidden(text), shown.search(/<U\+|\\x/));
  }
});

t.test("accents, other scripts and emoji stay", async (t) => {
  for (const text of [
    "web1",
    "münchen-1 cafe\u0301 l’été",
    "сервер1 ресурс.example.com webсервер δοκιμή 5μs",
    "東京（本番）web１ 서버1",
    "می\u200cخواهم",
    "👩\u200d💻 ❤\ufe0f",
    "one — two",
  ]) {
    t.equal(visible(text), text);
    t.equal(firstHidden(text), -1);
  }
});
