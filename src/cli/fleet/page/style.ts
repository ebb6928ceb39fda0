/** In a module, so that the compiler alone builds the whole page. */
export const STYLE = /* css */ `
:root {
  color-scheme: light dark;
  --page: #f3f5f7; --card: #fff; --rule: #dde2e8; --text: #18212b; --muted: #5a6675;
  --red: #d42a20; --amber: #b86e00; --violet: #7c4dcc; --blue: #1668d6; --ink: #2b3440;
  --green: #17784a; --green-pale: #bfe5cf; --grey: #66717f; --grey-pale: #e1e5ea;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #0e1319; --card: #171e27; --rule: #2b3542; --text: #e6ebf1; --muted: #98a4b3;
    --red: #ff6b61; --amber: #f0b232; --violet: #b596f5; --blue: #62a8ff; --ink: #dfe5ec;
    --green: #62d099; --green-pale: #1d4634; --grey: #98a4b3; --grey-pale: #2b3542;
  }
}
.red { --tone: var(--red) } .amber { --tone: var(--amber) } .violet { --tone: var(--violet) }
.blue { --tone: var(--blue) } .ink { --tone: var(--ink) }
.green { --tone: var(--green); --pale: var(--green-pale) } .grey { --tone: var(--grey); --pale: var(--grey-pale) }

* { box-sizing: border-box; min-width: 0 }
body { margin: 0; background: var(--page); color: var(--text); font: 14px/1.45 system-ui, sans-serif }
h1, h2, h3, p, dl, dd, ol { margin: 0; padding: 0 }
h1 { font-size: 17px } h1 span { font-weight: 400; font-size: 14px; margin-left: 6px }
h2 { font-size: 15px; overflow-wrap: anywhere } h3 { font-size: 14px }
b { font-weight: 600 } small { font-size: 12px } small, .muted, .caption, dt, th, summary { color: var(--muted) }
code, samp, kbd { font: 12px ui-monospace, monospace } code { user-select: all }
button, input { font: inherit; color: inherit; background: var(--card); border: 1px solid var(--rule); border-radius: 6px }
button { cursor: pointer; text-align: left; padding: 4px 10px } button:hover { border-color: var(--muted) }
button[aria-pressed=true], button[aria-current=true] { border-color: var(--text); box-shadow: 0 0 0 1px var(--text) }
:focus-visible { outline: 2px solid var(--blue); outline-offset: 2px }
.link { border: 0; padding: 0; background: none; font-weight: 600; color: var(--blue) }
.link:hover { text-decoration: underline }
.close { flex: none; font-size: 12px; padding: 2px 8px } kbd { color: var(--muted); margin-left: 4px }

header { display: flex; flex-wrap: wrap; gap: 8px 24px; align-items: center; padding: 10px 20px;
  background: var(--card); border-bottom: 1px solid var(--rule) }
header input { flex: 1 1 240px; max-width: 460px; padding: 6px 10px; background: var(--page) }
header .badge { margin-left: auto }
.alert { padding: 8px 20px; background: var(--red); color: var(--card); font-weight: 600 }
.columns { display: grid; grid-template-columns: 1fr 400px; gap: 16px; padding: 16px 20px; align-items: start }
main, aside, .card { display: flex; flex-direction: column; gap: 12px }
aside { position: sticky; top: 16px; max-height: calc(100vh - 32px); overflow-y: auto }
@media (max-width: 1000px) { .columns { grid-template-columns: 1fr } aside { position: static; max-height: none } }
.card { flex: none; gap: 8px; padding: 12px 14px; background: var(--card); border: 1px solid var(--rule); border-radius: 8px }
.line { display: flex; justify-content: space-between; align-items: baseline; gap: 10px }
.line > small { flex: none; max-width: 50% }
.line > span, .line > small, .tiles b, .failures button, td { overflow: hidden; text-overflow: ellipsis; white-space: nowrap }

.icon { width: 16px; height: 16px; flex: none; vertical-align: -3px; border-radius: 3px; background: var(--tone);
  fill: none; stroke: var(--card); stroke-width: 2; stroke-linecap: round; stroke-linejoin: round; forced-color-adjust: none }
.icon.quiet { background: var(--pale); stroke: var(--tone) }
.badge { white-space: nowrap }
.chips { display: flex; flex-wrap: wrap; gap: 8px; margin: 0; padding: 0; border: 0 }
.chips button { flex: 1 0 auto; padding: 6px 12px; border-radius: 8px }
.chips b { display: block; font-size: 20px; font-variant-numeric: tabular-nums }
.chips .empty { color: var(--muted) } .chips .empty b { font-weight: 400 } .chips .empty .icon { opacity: .35 }

.tiles { display: grid; grid-template-columns: repeat(auto-fill, minmax(160px, 1fr)); gap: 8px }
.tiles button { display: grid; grid-template-columns: auto 1fr; gap: 0 10px; align-items: center; padding: 8px 10px;
  background: color-mix(in srgb, var(--tone) 8%, var(--card)) }
.tiles .icon { grid-row: span 2; width: 28px; height: 28px; border-radius: 6px }
.caption { white-space: nowrap; overflow: hidden } .caption b { color: var(--text) }
.dense { position: relative } .dense canvas { display: block; cursor: pointer; max-width: 100% }
.dense i { position: absolute; pointer-events: none; outline: 2px solid var(--text); border-radius: 2px }
.names { display: flex; flex-wrap: wrap; gap: 4px 14px; overflow-wrap: anywhere }
.failures { display: flex; flex-wrap: wrap; gap: 6px; align-items: baseline }
.failures button { max-width: 300px; padding: 2px 8px; font-size: 13px } .failures b { color: var(--red) }

.scrolls { overflow-x: auto; padding: 4px 6px }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: 6px 8px; text-align: left; max-width: 260px } th { font-size: 12px; font-weight: 600 }
td { border-top: 1px solid var(--rule) } td.wide { width: 100%; min-width: 160px; max-width: 0 }
.more { margin: 0 8px 8px; text-align: center }

.jobs { display: grid; gap: 2px; margin: 0 -6px }
.jobs button { display: grid; gap: 4px; padding: 8px 6px; border-color: transparent }
.jobs button:hover { background: var(--page) }
.bar { display: flex; gap: 1px; height: 6px; border-radius: 3px; overflow: hidden }
.bar i { flex-basis: 3px; background: var(--tone) }
.counts { display: flex; flex-wrap: wrap; gap: 2px 10px } .counts .icon { width: 12px; height: 12px; vertical-align: -2px }
summary { cursor: pointer } details p { margin-top: 4px } .health p { overflow-wrap: anywhere }

.minion:focus-visible { outline-offset: -2px }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 2px 14px } dd { overflow-wrap: anywhere }
.history { list-style: none } .history li { display: grid; gap: 3px; padding: 8px 0; border-top: 1px solid var(--rule) }
.state { padding-left: 8px; border-left: 3px solid var(--tone); font-size: 13px; overflow-wrap: anywhere }
.state samp { display: block }
`;
