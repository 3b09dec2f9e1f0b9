// What the pages cannot do as links and forms: stay current, say when they cannot, and tick many letters at once.

const REFRESH_MS = 3000;
/** For a page that shows progress. */
const HURRIED_MS = 1000;
const PATIENCE_MS = 15000;
/** A slow answer is asked for less often, so that open pages never keep the desk busy. */
const REST_PER_WORK = 10;

/** How far the server's clock is ahead of this one. */
const skew = Number(document.body.dataset.now) - Date.now();

/**
 * Changes only what differs, so that the focus, selected text and open folds stay.
 * @param {ChildNode} shown
 * @param {ChildNode} fresh
 */
function update(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  // A control that now does something else must not inherit the focus, or a click that has begun.
  const isSame = (/** @type {string} */ name) =>
    shown instanceof Element && fresh instanceof Element && shown.getAttribute(name) === fresh.getAttribute(name);
  if (!(shown instanceof Element && fresh instanceof Element && shown.tagName === fresh.tagName)) {
    shown.replaceWith(fresh);
    return;
  }
  if (shown.matches("a, button, form, input") && !["href", "action", "formaction", "name", "value"].every(isSame)) {
    shown.replaceWith(fresh);
    return;
  }
  for (const { name } of [...shown.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "open") shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (!isSame(name)) shown.setAttribute(name, value);
  }
  const [before, after] = [[...shown.childNodes], [...fresh.childNodes]];
  for (const [place, child] of after.entries()) {
    if (before[place]) update(before[place], child);
    else shown.append(child);
  }
  for (const child of before.slice(after.length)) child.remove();
}

/** @returns {Promise<string | undefined>} the id of the banner that says what went wrong */
async function refresh() {
  let response;
  let html;
  try {
    response = await fetch(document.body.dataset.source || location.href, {
      headers: { "x-restante-refresh": "yes" },
      redirect: "manual",
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    html = await response.text();
  } catch {
    return "unreachable";
  }
  if (response.type === "opaqueredirect") return "signed-out";
  const page = new DOMParser().parseFromString(html, "text/html");
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) update(part, fresh);
  }
  if (response.ok) return undefined;
  // Without our frame, the answer is a proxy's.
  return page.getElementById("main") ? "stale" : "unreachable";
}

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function stayCurrent() {
  let rest = 0;
  for (;;) {
    await sleep(Math.max(rest, document.querySelector("[data-hurry]") ? HURRIED_MS : REFRESH_MS));
    if (document.hidden) {
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
    }
    const began = performance.now();
    const trouble = await refresh();
    rest = trouble ? 0 : Math.min((performance.now() - began) * REST_PER_WORK, PATIENCE_MS);
    for (const banner of document.querySelectorAll(".connection > p")) {
      banner.toggleAttribute("hidden", banner.id !== trouble);
    }
    tellTimes();
  }
}

/** In the words that the server uses: `3m 5s ago`, `in 2h`. */
function tellTimes() {
  for (const time of document.querySelectorAll("time[data-relative]")) {
    const age = Math.trunc((Date.now() + skew - Date.parse(time.getAttribute("datetime") ?? "")) / 1000);
    if (Number.isNaN(age)) continue;
    const whole = Math.abs(age);
    const amounts = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60, whole % 60].map(Math.floor);
    const first = amounts.findIndex((amount) => amount > 0);
    const parts = amounts.flatMap((amount, unit) => (amount > 0 && unit <= first + 1 ? amount + "dhms"[unit] : []));
    const text = age === 0 ? "now" : age > 0 ? `${parts.join(" ")} ago` : `in ${parts.join(" ")}`;
    if (time.textContent !== text) time.textContent = text;
  }
}

/** @param {Event} event */
function countTicks({ target, type }) {
  const all = document.querySelector("[data-tick-all]");
  const label = document.querySelector("[data-ticked]");
  if (!(all instanceof HTMLInputElement && label)) return;
  const boxes = [...document.querySelectorAll("input")].filter((box) => box.type === "checkbox" && box.name === "id");
  for (const box of boxes) {
    // The browser restores no ticks. They are kept here by the letters' ids.
    if (type === "pageshow") box.checked ||= history.state?.ticked?.includes(box.value) ?? false;
    else if (target === all) box.checked = all.checked;
  }
  const ids = boxes.filter((box) => box.checked).map((box) => box.value);
  history.replaceState({ ticked: ids }, "");
  const ticked = ids.length;
  all.checked = ticked === boxes.length;
  all.indeterminate = ticked > 0 && !all.checked;
  label.textContent = `${ticked} selected`;
}

document.addEventListener("change", countTicks);

// A second click would hide the answer to the first.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement && form.method === "post")) return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => form.removeAttribute("aria-busy"), PATIENCE_MS);
});

// Also when the browser comes back to a page, with its ticks.
window.addEventListener("pageshow", (event) => {
  for (const form of document.forms) form.removeAttribute("aria-busy");
  countTicks(event);
});

// Empty fields would only clutter an address that people pass on.
document.addEventListener("formdata", ({ target, formData }) => {
  if (!(target instanceof HTMLFormElement && target.method === "get")) return;
  for (const name of new Set(formData.keys())) {
    if (formData.getAll(name).every((value) => value === "")) formData.delete(name);
  }
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const isTyping = event.target instanceof Element && event.target.matches("input:not([type=checkbox]), textarea");
  if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey && search instanceof HTMLInputElement) {
    event.preventDefault();
    search.focus();
  }
  const filters = document.querySelector(".filters[open] > summary");
  if (event.key === "Escape" && filters instanceof HTMLElement) {
    filters.click();
    filters.focus();
  }
});

stayCurrent();
