"""The report's style sheet."""

from markupsafe import Markup

STYLE = Markup("""
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --ink: #1c2330; --soft: #5d6878; --rule: #e1e5eb;
  --c0: #2563c9; --c1: #d9730d; --c2: #1a8f6b; --c3: #9a4fc4; --c4: #c9365a;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #12161d; --card: #1b212b; --ink: #e5e9f0; --soft: #9aa6b8; --rule: #303947;
    --c0: #6ea4f7; --c1: #f0a24f; --c2: #4cc9a0; --c3: #c792ea; --c4: #f27893;
  }
}
* { box-sizing: border-box; }
body {
  margin: 0 auto; padding: 28px 20px 48px; max-width: 1160px;
  background: var(--page); color: var(--ink); font: 15px/1.45 system-ui, sans-serif;
}
h1, h2, h3, p { margin: 0; overflow-wrap: anywhere; }
h1 { font-size: 26px; }
h2 { font-size: 19px; margin-top: 28px; }
h3 { font-size: 15px; }
p, summary { color: var(--soft); font-size: 13px; }
summary { cursor: pointer; margin-top: 6px; }
.row { display: grid; gap: 12px; margin-top: 12px; --least: 300px; }
.row { grid-template-columns: repeat(auto-fit, minmax(min(var(--least), 100%), 1fr)); }
.row.wide { --least: 460px; }
.row.tiles { --least: 135px; }
.column { display: grid; gap: 12px; grid-template-columns: minmax(0, 1fr); }
.card {
  background: var(--card); border: 1px solid var(--rule); border-radius: 8px;
  padding: 12px 14px; overflow-x: auto; break-inside: avoid;
}
.card > table, .card > svg { margin-top: 8px; }
.tiles b { display: block; font-size: 23px; font-weight: 600; }
table { border-collapse: collapse; width: 100%; font-size: 13px; }
th { color: var(--soft); font-weight: 400; text-align: left; }
td, th { padding: 2px 10px 2px 0; font-variant-numeric: tabular-nums; }
td:last-child, th:last-child { padding-right: 0; }
.code, .tree { font-family: ui-monospace, "DejaVu Sans Mono", monospace; }
.code { overflow-wrap: anywhere; }
.tree { white-space: pre; padding-block: 0; line-height: 1.5; }
.tree span { color: var(--soft); }
.figure { text-align: right; white-space: nowrap; }
.bar { width: 30%; min-width: 60px; }
.bar div { height: 10px; min-width: 1px; border-radius: 2px; background: var(--c0); }
.bar .against { background: var(--c1); }
.matrix td { text-align: center; padding: 6px 2px; border: 2px solid var(--card); }
.matrix td { background: color-mix(in srgb, var(--c0) var(--share), var(--card)); }
.matrix.few td { height: 84px; font-size: 17px; }
.matrix th { padding: 2px 4px; max-width: 130px; overflow: hidden; }
.matrix th { white-space: nowrap; text-overflow: ellipsis; text-align: right; }
.matrix tr:first-child th { text-align: center; max-width: 60px; }
.matrix .strong { color: var(--card); }
svg { display: block; width: 100%; max-height: 300px; }
svg text { font-family: inherit !important; }
.legend span { margin-right: 14px; display: inline-block; }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; }
.legend i { border-radius: 2px; background: currentColor; }
""")
