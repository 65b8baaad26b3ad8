"use strict";
// Routes: #cell/ID and #game/ID/ROUND. The pages of a game were escaped when the report was written.
const byId = (id) => document.getElementById(id);
const panelsOpen = new Map();
let current = null;

async function unpack(id) {
  const bytes = Uint8Array.from(atob(byId(`data/${id}`).textContent), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return { id, ...(await new Response(stream).json()) };
}

function showSection(section) {
  if (!section.hidden) return;
  for (const other of document.querySelectorAll("main > section")) other.hidden = other !== section;
  section.querySelector("h1").focus({ preventScroll: true });
  scrollTo(0, 0);
}

function showRound(wanted) {
  const count = current.pages.length;
  current.round = Math.min(Math.max(wanted || 1, 1), count);
  const page = current.pages[current.round - 1];
  byId("round").innerHTML = page.html;
  for (const panel of byId("round").querySelectorAll("details[data-panel]")) {
    panel.open = panelsOpen.get(panel.dataset.panel) ?? panel.open;
  }
  Object.assign(byId("slider"), { max: count, value: current.round });
  byId("round-label").value = page.label;
  byId("previous").ariaDisabled = current.round === 1;
  byId("next").ariaDisabled = current.round === count;
  history.replaceState(null, "", `#game/${current.id}/${current.round}`);
}

async function route() {
  const hash = location.hash;
  const [kind, id, round] = decodeURIComponent(hash.slice(1)).split("/");
  if (kind !== "game" || !byId(`data/${id}`)) return showSection(byId(`cell/${id}`) ?? byId("overview"));
  const game = current?.id === id ? current : await unpack(id);
  if (hash !== location.hash) return;
  current = game;
  const link = document.querySelector(`a[data-game="${CSS.escape(id)}"]`);
  const cell = link.closest("section");
  Object.assign(byId("game-cell"), { href: `#${cell.id}`, textContent: cell.querySelector("h1").textContent });
  byId("game-title").textContent = link.textContent;
  byId("game-cut").hidden = !game.cut;
  byId("game-cut").querySelector("code").textContent = `som-agents report DIR --match ${id}`;
  showRound(Number(round));
  showSection(byId("game"));
}

addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (byId("game").hidden || !step || event.altKey || event.metaKey || event.target === byId("slider")) return;
  event.preventDefault();
  showRound(Math.max(1, current.round + step));
});
byId("previous").onclick = () => showRound(current.round - 1);
byId("next").onclick = () => showRound(current.round + 1);
byId("slider").oninput = (event) => showRound(Number(event.target.value));
byId("round").addEventListener("click", (event) => {
  const panel = event.target.closest("summary")?.parentElement;
  if (panel?.dataset.panel) panelsOpen.set(panel.dataset.panel, !panel.open);
});
for (const select of document.querySelectorAll("select[data-metrics]")) {
  select.onchange = () =>
    select.closest("article").querySelectorAll("[data-matrix]").forEach((matrix, index) => {
      matrix.hidden = index !== select.selectedIndex;
    });
}
route();
