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
}

document.addEventListener("input", ({ target }) => {
  const card = target.closest(".card");
  if (target.matches(".swipe")) card.style.setProperty("--swipe", `${target.value}%`);
  if (target.matches(".zoom")) {
    card.style.setProperty("--zoom", target.value);
    card.classList.toggle("zoomed", target.value > 1);
    card.querySelector(".panes").tabIndex = target.value > 1 ? 0 : -1;
  }
});

// Every pane of a card looks at the same spot, which the pointer or the arrow keys move.
function look(card, x, y) {
  const within = (value) => Math.min(100, Math.max(0, value));
  Object.assign(card.dataset, { x: within(x), y: within(y) });
  card.style.setProperty("--spot", `${card.dataset.x}% ${card.dataset.y}%`);
}

document.addEventListener("pointermove", (event) => {
  const frame = event.target.closest?.(".pane > .frame");
  if (!frame) return;
  const [card, box] = [frame.closest(".card"), frame.getBoundingClientRect()];
  const [x, y] = [(100 * (event.clientX - box.left)) / box.width, (100 * (event.clientY - box.top)) / box.height];
  if (event.buttons && frame.closest(".swiped")) {
    const slider = card.querySelector("input.swipe");
    slider.value = x;
    slider.dispatchEvent(new Event("input", { bubbles: true }));
  } else {
    look(card, x, y);
  }
});

document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: [-5, 0], ArrowRight: [5, 0], ArrowUp: [0, -5], ArrowDown: [0, 5] }[event.key];
  if (!step || !event.target.matches(".panes")) return;
  const card = event.target.closest(".card");
  look(card, Number(card.dataset.x ?? 50) + step[0], Number(card.dataset.y ?? 50) + step[1]);
  event.preventDefault();
});

document.querySelector("button.copy")?.addEventListener("click", async () => {
  const [source, status] = ["markdown", "copied"].map((id) => document.getElementById(id));
  source.select();
  const copied = await navigator.clipboard.writeText(source.value).then(() => true, () => false);
  status.textContent = copied ? "Copied." : "Selected. Press Ctrl-C to copy.";
});

// While something is moving, the page fetches itself again and replaces the sections that have changed.
const served = new Map([...document.querySelectorAll("[data-live]")].map((section) => [section.id, section.outerHTML]));

async function refresh() {
  const reply = await fetch(location.href);
  if (!reply.ok) throw new Error(reply.statusText);
  const page = new DOMParser().parseFromString(await reply.text(), "text/html");
  const ended = !page.querySelector("[data-moving]");
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const shown = document.getElementById(fresh.id);
    const inUse = shown?.matches(":focus-within") || shown?.contains(getSelection().isCollapsed ? null : getSelection().anchorNode);
    if (!shown || served.get(fresh.id) === fresh.outerHTML || (inUse && !ended)) continue;
    served.set(fresh.id, fresh.outerHTML);
    if (shown.querySelector("details[open]")) fresh.querySelector("details")?.setAttribute("open", "");
    shown.replaceWith(fresh);
    enliven(fresh);
  }
}

async function follow() {
  while (document.querySelector("[data-moving]")) {
    await new Promise((resolve) => setTimeout(resolve, 1500));
    if (document.hidden) continue;
    const reached = await refresh().then(() => true, () => false);
    document.getElementById("link-state").textContent = reached ? "" : "The daemon does not answer, so this page is not current.";
  }
}

enliven(document);
follow();
