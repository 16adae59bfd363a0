// What every page shares: buttons that call the API, messages, and keeping a page up to date.

const REFRESH_MS = 3000;
const SESSION_CHECK_MS = 60000;
const BACKGROUND = { "X-Background": "1" }; // such a request does not keep the session alive
const csrf = document.querySelector("meta[name=csrf]").content;
const toast = document.getElementById("toast");
let toastTimer;

/** Fetch, and throw the server's own words if it refuses. */
export async function call(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The node does not answer.");
  });
  if (response.status === 401 || response.redirected) {
    document.body.replaceChildren(); // no patient stays on an unattended screen
    location.replace(`/login?then=${location.pathname}`);
  }
  if (!response.ok) {
    throw new Error((await response.json().catch(() => ({}))).detail ?? response.statusText);
  }
  return response;
}

/** Good news goes by itself. An error stays until it is clicked or replaced. */
function say(text, tone) {
  clearTimeout(toastTimer);
  Object.assign(toast, { textContent: text, className: tone, hidden: false });
  if (tone === "good") toastTimer = setTimeout(() => (toast.hidden = true), 6000);
}

function ask(label, question) {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("h2").textContent = dialog.querySelector(".primary").textContent = label;
  dialog.querySelector("p").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

export async function act(label, address, body, question) {
  if (question && !(await ask(label, question))) return;
  say(`${label}…`, "busy");
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": csrf };
  try {
    say((await (await call(address, { method: "POST", headers, body })).json()).message, "good");
  } catch (error) {
    say(error.message, "bad");
  }
}

/** Replace the page's content with the server's current one. A page with an editor marks the part to replace. */
async function refresh() {
  const response = await call(location.pathname, { headers: BACKGROUND });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  const [before, after] = [document, fresh].map((one) => one.getElementById("changing") ?? one.querySelector("main"));
  if (before && after && !before.isEqualNode(after)) before.replaceWith(after);
}

function keepUp(task) {
  task().then(
    () => toast.className === "warn" && (toast.hidden = true),
    (error) => say(`${error.message} This page may be out of date.`, "warn"),
  );
}

document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-post]");
  if (!button) return;
  button.disabled = true;
  await act(button.textContent, button.dataset.post, button.dataset.body, button.dataset.question);
  button.disabled = false;
  keepUp(refresh);
});
toast.onclick = () => (toast.hidden = true);

setInterval(() => !document.hidden && document.querySelector("[data-live]") && keepUp(refresh), REFRESH_MS);
const checkSession = () => document.hidden || keepUp(() => call("/api/session", { headers: BACKGROUND }));
setInterval(checkSession, SESSION_CHECK_MS);
document.addEventListener("visibilitychange", checkSession);
addEventListener("pageshow", (event) => event.persisted && location.reload()); // Back, after logging out

const editor = document.querySelector(".editor textarea");
if (editor) {
  const numbers = editor.previousElementSibling;
  editor.oninput = () => (numbers.textContent = editor.value.split("\n").map((_, index) => index + 1).join("\n"));
  editor.onscroll = () => (numbers.style.translate = `0 ${-editor.scrollTop}px`);
  editor.oninput();
}
