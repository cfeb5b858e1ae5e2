"use strict";

// The swipe pane is made of the two pictures that the card has already, so the file holds each once.
function addSwipe(card) {
  const [baseline, candidate] = [".baseline", ".candidate"].map((role) => card.querySelector(role));
  const pane = baseline.cloneNode(true);
  pane.className = "pane swiped";
  const upper = candidate.querySelector(".frame").cloneNode(true);
  upper.classList.add("upper");
  pane.querySelector(".frame").append(upper);
  pane.querySelector("figcaption").textContent = "swipe: baseline left";
  candidate.after(pane);
}

const nearby = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearby.unobserve(target);
    addSwipe(target);
  }
}, { rootMargin: "600px" });

function enliven(root) {
  root.querySelectorAll("input.swipe").forEach((slider) => nearby.observe(slider.closest(".card")));
  listContents();
  filter();
}

const contents = document.getElementById("contents");

function listContents() {
  if (!contents) return;
  const links = [...document.querySelectorAll("h2")].map((heading, index) => {
    heading.id = `part-${index + 1}`;
    return Object.assign(document.createElement("a"), { href: `#${heading.id}`, textContent: heading.textContent });
  });
  const list = contents.querySelector("span");
  if (list.textContent !== links.map((link) => link.textContent).join("")) list.replaceChildren(...links);
  contents.hidden = false;
}

// Hides each row, chart and output that lacks a word of the filter, and opens the folds that hold the others.
function filter() {
  if (!contents) return;
  const words = contents.querySelector("input").value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const items = [...document.querySelectorAll(".card, .chart, table:not(.cells) tbody tr")];
  for (const item of items) {
    item.hidden = words.length > 0 && !words.every((word) => item.textContent.toLowerCase().includes(word));
    const fold = item.closest("details");
    if (fold && words.length && !item.hidden) fold.open = true;
  }
  contents.querySelector("output").value = words.length ? `${items.filter((item) => !item.hidden).length} of ${items.length}` : "";
}

// A cell of the grid leads to the outputs of its variant and case.
document.addEventListener("click", ({ target }) => {
  const cell = target.closest("[data-filter]");
  if (!cell) return;
  contents.querySelector("input").value = cell.dataset.filter;
  filter();
});

// After Back, a browser may restore a choice that the page does not show.
addEventListener("pageshow", () => {
  document.querySelectorAll("form").forEach((form) => form.reset());
  document.querySelectorAll("select").forEach((list) => delete list.dataset.chosen);
});

document.addEventListener("input", ({ target }) => {
  const card = target.closest(".card");
  if (target.matches("#contents input")) filter();
  if (target.matches("select")) target.dataset.chosen = "yes";
  if (target.matches(".swipe")) card.style.setProperty("--swipe", `${target.value}%`);
  if (target.matches(".zoom")) {
    card.style.setProperty("--zoom", target.value);
    card.classList.toggle("zoomed", target.value > 1);
    card.querySelector(".panes").tabIndex = target.value > 1 ? 0 : -1;
  }
});

// Every pane of a card looks at the same spot. Only a click, a drag or the arrow keys move it, so it stays
// while the pointer goes to a slider.
function look(card, x, y) {
  const within = (value) => Math.min(100, Math.max(0, value));
  Object.assign(card.dataset, { x: within(x), y: within(y) });
  card.style.setProperty("--spot", `${card.dataset.x}% ${card.dataset.y}%`);
}

// When zoomed, a click brings its place to the middle, and a drag takes the picture along.
const dragged = { x: 50, y: 50 };

function point(event) {
  const frame = event.target.closest?.(".pane > .frame");
  if (!frame || !event.buttons) return;
  const [card, box] = [frame.closest(".card"), frame.getBoundingClientRect()];
  const [x, y] = [(100 * (event.clientX - box.left)) / box.width, (100 * (event.clientY - box.top)) / box.height];
  if (frame.closest(".swiped")) {
    const slider = card.querySelector("input.swipe");
    slider.value = x;
    slider.dispatchEvent(new Event("input", { bubbles: true }));
    return;
  }
  const zoom = Number(card.querySelector("input.zoom")?.value ?? 1);
  if (zoom === 1) return look(card, x, y);
  // The picture is scaled around the spot. Moving the spot by `step` moves the picture by (zoom - 1) steps the other way.
  const [dx, dy] = event.type === "pointerdown" ? [x - 50, y - 50] : [dragged.x - x, dragged.y - y];
  Object.assign(dragged, { x, y });
  look(card, Number(card.dataset.x ?? 50) + dx / (zoom - 1), Number(card.dataset.y ?? 50) + dy / (zoom - 1));
}

document.addEventListener("pointerdown", point);
document.addEventListener("pointermove", point);

document.addEventListener("error", ({ target }) => {
  if (target.matches?.("audio, video")) target.replaceWith("This browser cannot play this file.");
}, true);

document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: [-5, 0], ArrowRight: [5, 0], ArrowUp: [0, -5], ArrowDown: [0, 5] }[event.key];
  if (!step || !event.target.matches(".panes")) return;
  const card = event.target.closest(".card");
  look(card, Number(card.dataset.x ?? 50) + step[0], Number(card.dataset.y ?? 50) + step[1]);
  event.preventDefault();
});

document.querySelector("button.copy")?.addEventListener("click", async () => {
  const trouble = await catchUp();
  const [source, status] = ["markdown", "copied"].map((id) => document.getElementById(id));
  if (trouble) return status.replaceChildren("Not copied, as this draft may be out of date.");
  source.select();
  const copied = await navigator.clipboard.writeText(source.value).then(() => true, () => false);
  status.textContent = copied ? "Copied." : "Selected. Press Ctrl-C to copy.";
});

// A live page fetches itself again while something is moving, and whenever the store's stamp changes.
const served = new Map([...document.querySelectorAll("[data-live]")].map((section) => [section.id, section.outerHTML]));
const FOCUSABLE = "a, button, input, select, summary, textarea, [tabindex]";
let stamp = null;

// An error page is a page too. So a removed run makes way for one, and one makes way for a run that has come.
async function read(url) {
  const accept = url === location.href ? "text/html" : "*/*";
  const reply = await fetch(url, { headers: { accept }, signal: AbortSignal.timeout(60000) }).catch(() => {
    throw new Error("the daemon does not answer");
  });
  if (!reply.ok && !reply.headers.get("content-type")?.startsWith("text/html")) throw new Error(await reply.text());
  return reply.text();
}

// Replacing these would lose the reader's place in them.
function isInUse(section) {
  const isSelected = !getSelection().isCollapsed && section.contains(getSelection().anchorNode) && section.id !== "draft";
  return isSelected || section.querySelector(".zoomed") || [...section.querySelectorAll("audio, video")].some((player) => !player.paused);
}

function replace(shown, fresh) {
  const pairs = (selector) => {
    const others = fresh.querySelectorAll(selector);
    return [...shown.querySelectorAll(selector)].map((old, index) => [old, others[index]]).filter(([, successor]) => successor);
  };
  const focused = pairs(FOCUSABLE).find(([old]) => old === document.activeElement)?.[1];
  const scrolled = pairs(".scroll, pre").map(([old, successor]) => [successor, old.scrollLeft, old.scrollTop]);
  pairs("details").forEach(([old, successor]) => (successor.open = old.open));
  const isChosenByHand = ([old]) => old.dataset.chosen;
  pairs("select").filter(isChosenByHand).forEach(([old, successor]) => {
    successor.value = old.value;
    successor.dataset.chosen = "yes";
  });
  shown.replaceWith(fresh);
  scrolled.filter(([, left, top]) => left || top).forEach(([successor, left, top]) => successor.scrollTo(left, top));
  focused?.focus({ preventScroll: true });
  enliven(fresh);
  document.getElementById("copied")?.replaceChildren();
}

async function refresh() {
  const latest = await read(`/api/stamp?token=${new URLSearchParams(location.search).get("token")}`);
  if (latest === stamp && !document.querySelector("[data-moving]")) return;
  const page = new DOMParser().parseFromString(await read(location.href), "text/html");
  // The address now means something else, as /runs/last does.
  if (page.title !== document.title) {
    location.reload();
    throw new Error("it is being loaded again");
  }
  let isHeldBack = false;
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const [shown, html] = [document.getElementById(fresh.id), fresh.outerHTML];
    if (!shown || served.get(fresh.id) === html) continue;
    if (isInUse(shown)) {
      isHeldBack = true;
    } else {
      served.set(fresh.id, html);
      replace(shown, fresh);
    }
  }
  stamp = isHeldBack ? null : latest;
  if (isHeldBack) throw new Error("a part of it waits while you select, zoom or play something there");
}

// Gives what keeps the page from being current, or nothing.
async function catchUp() {
  const trouble = await refresh().then(() => "", (error) => `This page is not current: ${error.message.trim()}.`);
  document.getElementById("link-state").textContent = trouble;
  return trouble;
}

async function follow() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 1500));
    if (!document.hidden) await catchUp();
  }
}

enliven(document);
if (document.getElementById("link-state") && served.size) follow();
