// @ts-check
"use strict";

const REFRESH_MS = 2000;
const NOTICE_MS = 10000;
// `fetch` refuses an address that has a login in it, which `location.href` may.
const address = location.origin + location.pathname + location.search;
const notice = /** @type {HTMLElement} */ (document.getElementById("notice"));
const stale = /** @type {HTMLElement} */ (document.getElementById("stale"));
let shownAt = new Date();
let noticeTimer = 0;

/**
 * Fetches the page and swaps in the parts that changed, so that the rest keep their selection.
 * @param {RequestInit} request
 * @param {number} limitMs
 * @returns {Promise<Document>}
 */
async function load(request, limitMs) {
  const headers = { accept: "text/html" };
  const response = await fetch(address, { ...request, headers, signal: AbortSignal.timeout(limitMs) });
  const text = await response.text();
  if (!response.headers.get("content-type")?.startsWith("text/html")) throw new Error(text);
  const page = new DOMParser().parseFromString(text, "text/html");
  const focused = document.activeElement?.closest("button")?.ariaLabel?.split(" ").slice(1).join(" ");
  for (const part of page.querySelectorAll("main > [id]")) {
    const shown = document.getElementById(part.id);
    if (!shown?.isEqualNode(part)) shown?.replaceWith(part);
  }
  for (const button of document.querySelectorAll("button")) {
    if (button.ariaLabel?.split(" ").slice(1).join(" ") === focused) button.focus({ preventScroll: true });
  }
  document.title = page.title;
  return page;
}

/** @returns {Promise<void>} */
async function refresh() {
  try {
    // A hidden tab asks for nothing, and a button must not be replaced under a click.
    if (!document.hidden && !document.querySelector("button:active")) {
      await load({}, 5000);
      shownAt = new Date();
      stale.hidden = true;
    }
  } catch {
    stale.textContent = `This node is not answering. Shown as it was at ${shownAt.toLocaleTimeString()}.`;
    stale.hidden = false;
    document.title = "Not answering · kubeha-lb";
  }
  document.body.classList.toggle("stale", !stale.hidden);
  setTimeout(refresh, REFRESH_MS);
}

/**
 * @param {SubmitEvent} event
 * @returns {Promise<void>}
 */
async function submit(event) {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const button = /** @type {HTMLButtonElement} */ (event.submitter);
  const body = new URLSearchParams({ token: form.token.value, [button.name]: button.value });
  try {
    const page = await load({ method: "POST", body }, 30000);
    notice.replaceChildren(...page.querySelectorAll("#notice > p"));
  } catch (error) {
    const message = document.createElement("p");
    message.className = "banner bad";
    message.textContent = /** @type {Error} */ (error).message;
    notice.replaceChildren(message);
  }
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), NOTICE_MS);
}

document.addEventListener("submit", submit);
setTimeout(refresh, REFRESH_MS);
