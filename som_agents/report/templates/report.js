"use strict";
// Routes: #cell/ID and #game/ID/ROUND. The pages of a game were escaped when the report was written.
const byId = (id) => document.getElementById(id);
const panelsOpen = new Map();
const scrolled = new Map();
// Browsers ignore a page that rewrites its address too often, as dragging the slider would.
const ADDRESS_DELAY = 350;
let addressTimer = null;
let current = null;

// What should outlast a reload. A browser may refuse storage to a local file, and the page then does without.
function stored(key, value) {
  try {
    if (value !== undefined) sessionStorage.setItem(`${location.pathname} ${key}`, value);
    return sessionStorage.getItem(`${location.pathname} ${key}`);
  } catch {
    return null;
  }
}

async function unpack(id) {
  const bytes = Uint8Array.from(atob(byId(`data/${id}`).textContent), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return { id, ...(await new Response(stream).json()) };
}

function say(box, words, gameToAdd) {
  box.hidden = !words;
  box.firstElementChild.textContent = words;
  box.lastElementChild.textContent = gameToAdd ? `${document.querySelector("main").dataset.addGame} ${gameToAdd}` : "";
}

function show(section, notice = "", gameToAdd = "") {
  const shown = document.querySelector("main > section:not([hidden])");
  const top = scrollY;
  say(byId("notice"), notice, gameToAdd);
  if (shown !== section) {
    scrolled.set(shown, top);
    [shown.hidden, section.hidden] = [true, false];
    section.querySelector("h1").focus({ preventScroll: true });
    scrollTo(0, section === byId("game") ? 0 : (scrolled.get(section) ?? 0));
  }
  if (notice) scrollTo(0, 0);
}

const placeInGame = () => `#game/${current.id}/${current.pages[current.index].key}`;

function writeAddress() {
  clearTimeout(addressTimer);
  if (addressTimer && location.hash.startsWith("#game/")) history.replaceState(null, "", placeInGame());
  addressTimer = null;
}

function showPage(index) {
  const count = current.pages.length;
  current.index = Math.min(Math.max(index, 0), count - 1);
  const page = current.pages[current.index];
  byId("stepper").hidden = !page;
  byId("round").innerHTML = page?.html ?? "";
  if (!page) return;
  for (const panel of byId("round").querySelectorAll("details[data-panel]")) {
    panel.open = panelsOpen.get(panel.dataset.panel) ?? panel.open;
  }
  Object.assign(byId("slider"), { max: count, value: current.index + 1, ariaValueText: page.label });
  byId("round-label").value = page.label;
  byId("previous").ariaDisabled = current.index === 0;
  byId("next").ariaDisabled = current.index === count - 1;
  stored("place", placeInGame());
}

function step(index) {
  byId("notice").hidden = true;
  showPage(index);
  addressTimer ??= setTimeout(writeAddress, ADDRESS_DELAY);
}

async function showGame(id, key) {
  const hash = location.hash;
  const link = document.querySelector(`a[data-game="${CSS.escape(id)}"]`);
  if (!link) {
    const doubt = byId("left-out") ? " If the run has it, this adds it:" : "";
    return show(byId("overview"), `This report has no game “${id}”.${doubt}`, doubt && /^[\w.-]+$/.test(id) && id);
  }
  const cell = link.closest("section");
  if (!byId(`data/${id}`)) return show(cell, `${link.textContent} is left out, to keep this file small. To add it:`, id);
  if (current?.id !== id) {
    const game = await unpack(id);
    if (hash !== location.hash) return;
    current = game;
    byId("game-heading").innerHTML = game.heading;
  }
  Object.assign(byId("game-cell"), { href: `#${cell.id}`, textContent: cell.querySelector("h1").textContent });
  byId("game-title").textContent = link.textContent;
  const cut = current.left_out ? `This file leaves out ${current.left_out} of its later rounds. To add them:` : "";
  say(byId("game-cut"), cut, id);
  const index = current.pages.findIndex((page) => page.key === key);
  showPage(index);
  show(byId("game"), key && index < 0 && current.pages.length ? `This report has no round ${key} of this game.` : "");
}

function route() {
  clearTimeout(addressTimer);
  addressTimer = null;
  let path = location.hash.slice(1);
  try {
    path = decodeURIComponent(path);
  } catch {
    // A broken link is reported below, as it stands.
  }
  const [kind, id = "", key] = path.split("/");
  if (kind === "game") return showGame(id, key);
  const cell = kind === "cell" && byId(`cell/${id}`);
  show(cell || byId("overview"), cell || !path ? "" : `This report has no page “${path}”.`);
}

function sortBy(heading) {
  const opposite = { ascending: "descending", descending: "ascending" };
  const order = opposite[heading.getAttribute("aria-sort")] ?? heading.dataset.first ?? "ascending";
  for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);
  const body = heading.closest("table").tBodies[0];
  const rows = [...body.rows].map((row) => ({ row, value: row.cells[heading.cellIndex].dataset.value }));
  const compare = (a, b) => (isNaN(a - b) ? a.localeCompare(b) : a - b) * (order === "ascending" ? 1 : -1);
  // A game without the value comes last in either order.
  rows.sort((a, b) => (a.value && b.value ? compare(a.value, b.value) : !a.value - !b.value));
  body.replaceChildren(...rows.map(({ row }) => row));
}

document.querySelectorAll("select[data-metrics]").forEach((select, place) => {
  const showChosen = () =>
    select.closest("article").querySelectorAll("[data-matrix]").forEach((matrix, index) => {
      matrix.hidden = index !== select.selectedIndex;
    });
  const chosen = [...select.options].find((option) => option.value === stored(`metric ${place}`));
  if (chosen) chosen.selected = true;
  showChosen();
  addEventListener("pageshow", showChosen);
  select.onchange = () => {
    stored(`metric ${place}`, select.value);
    showChosen();
  };
});
addEventListener("hashchange", route);
addEventListener("keydown", (event) => {
  const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (byId("game").hidden || byId("stepper").hidden || !by) return;
  if (event.altKey || event.metaKey || event.target === byId("slider")) return;
  event.preventDefault();
  step(current.index + by);
});
addEventListener("click", ({ target }) => {
  // So that Back returns to this round.
  if (target.closest("a")) writeAddress();
  if (target.closest(".games thead button")) sortBy(target.closest("th"));
  if (target.matches("[data-only-faults]")) target.closest(".card").classList.toggle("only-faults", target.checked);
  const panel = target.closest("summary")?.parentElement;
  if (panel?.dataset.panel) panelsOpen.set(panel.dataset.panel, !panel.open);
});
byId("previous").onclick = () => step(current.index - 1);
byId("next").onclick = () => step(current.index + 1);
byId("slider").oninput = (event) => step(event.target.value - 1);

// A reload may come before the address has caught up with the slider.
const gameOf = (hash) => hash?.startsWith("#game/") && hash.split("/")[1];
const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
if (isReload && gameOf(location.hash) && gameOf(location.hash) === gameOf(stored("place"))) {
  history.replaceState(null, "", stored("place"));
}
history.scrollRestoration = "manual";
route();
