// The page is a client of the API like any other. Text from users and models is only ever set as text.

const $ = (id) => document.getElementById(id);
const STORED = "overnight";
const DOUBLE_TAP_MS = 400, DOUBLE_TAP_PIXELS = 30;

const state = {
  model: "", system: "", temperature: 0.8, maxTokens: 512,
  messages: [], // Each has a role and content. An answer also has its model's name, and may have a note.
  text: "", prompt: null, // These are the completion box, and what it held before it was last continued.
  undo: null, // This holds the messages, or the text and prompt, that New or Regenerate replaced.
  ...restore(),
};
let models = [];
let apiKey = "";
let running = null; // This aborts the request that is under way.
let displaced = null; // Another tab stored this conversation while this one was answering.

// A browser may forbid storage, or run out of it. The page then works until it is reloaded.
function restore() {
  try {
    return JSON.parse(localStorage.getItem(STORED));
  } catch {
    return {};
  }
}

// Store only what has changed, since other tabs store things too.
function change(values) {
  Object.assign(state, values);
  try {
    localStorage.setItem(STORED, JSON.stringify({ ...restore(), ...values }));
  } catch {
    $("status").textContent = "This browser will not keep the conversation.";
  }
}

const model = () => models.find(({ id }) => id === state.model);
const conversation = ({ messages, text, prompt } = state) => (model().chat ? { messages } : { text, prompt });

// A refusal comes from the server or its proxy, before any of the answer.
class Refusal extends Error {}

async function call(path, body, signal) {
  // No header can hold other characters than these, so no server has such a key.
  const key = /^[!-~]+$/.test(apiKey) && { Authorization: `Bearer ${apiKey}` };
  const headers = { "Content-Type": "application/json", ...key };
  const response = await fetch(`v1/${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.ok && !response.headers.get("Content-Type")?.startsWith("text/html")) return response;
  const { error } = await response.json().catch(() => ({}));
  if (error?.code === "invalid_api_key") {
    askForKey();
    throw new Refusal("");
  }
  const status = `${response.status} ${response.statusText}`.trim();
  throw new Refusal(error?.message ?? `Something else answered for the server, with ${status}. Is \`overnight serve\` still running?`);
}

function askForKey() {
  $("login").hidden = false;
  $("wrong-key").hidden = !apiKey;
  $("key").focus();
  $("key").select();
  $("login").scrollIntoView();
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let held = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("The server broke off its answer.");
    const events = (held + value).split("\n\n");
    held = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const chunk = JSON.parse(data);
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}

function showError(error) {
  // This is how `fetch` reports any fault of the network.
  const message = error instanceof TypeError ? "The server cannot be reached. Is `overnight serve` still running?" : error?.message;
  $("error").textContent = message ?? "";
  $("error").hidden = !message;
}

// Stream a request into `write`, and return why it ended: "stop", "length", "stopped", "refused" or "failed".
async function generate(path, request, write) {
  running = new AbortController();
  showError(null);
  $("status").textContent = "";
  draw();
  const options = {
    model: state.model, temperature: state.temperature, max_tokens: state.maxTokens,
    stream: true, stream_options: { include_usage: true },
  };
  let reason, started;
  try {
    for await (const chunk of chunks(await call(path, { ...request, ...options }, running.signal))) {
      started ??= performance.now();
      for (const choice of chunk.choices) {
        write(choice.text ?? choice.delta.content ?? "");
        reason = choice.finish_reason;
      }
      if (chunk.usage) showUsage(chunk, (performance.now() - started) / 1000);
    }
    return reason;
  } catch (error) {
    if (running.signal.aborted) return "stopped";
    showError(error);
    return error instanceof Refusal ? "refused" : "failed";
  } finally {
    running = null;
  }
}

function finish(values) {
  change({ ...values, ...(displaced && { undo: displaced }) });
  displaced = null;
  following(draw);
  listModels().catch(() => {}); // The server may have been started again, with others.
}

function showUsage({ usage, dropped_messages: dropped }, seconds) {
  const count = (number) => Math.round(number).toLocaleString("en");
  $("status").textContent = [
    usage.completion_tokens > 1 && seconds > 0.05 && `${count(usage.completion_tokens / seconds)} tokens/s`,
    `${count(usage.total_tokens)} tokens, in a context of ${count(model().context_length)}`,
    dropped && `the first ${count(dropped)} messages no longer fit, and were left out`,
  ].filter(Boolean).join(" · ");
}

// Answer the last of `messages`, and tell whether they were kept. An answer is stored as broken off until it has ended.
async function answer(messages, undo) {
  const before = { messages: state.messages, undo: state.undo };
  const reply = { role: "assistant", content: "", model: state.model, note: "broken off" };
  const system = state.system.trim() ? [{ role: "system", content: state.system }] : [];
  const request = { messages: [...system, ...messages.map(({ role, content }) => ({ role, content }))] };
  change({ messages: [...messages, reply], undo });
  const reason = await generate("chat/completions", request, (piece) => {
    reply.content += piece;
    following(() => patch($("messages").lastElementChild, drawMessage({ ...reply, note: null })));
  });
  reply.note = { length: "cut off at its limit", stopped: "stopped", failed: "broken off" }[reason];
  const inVain = reason === "refused" || (undo && reply.note && !reply.content);
  finish(inVain ? before : conversation());
  return !inVain;
}

async function complete(prompt, undo) {
  const before = { ...conversation(), undo: state.undo };
  change({ text: prompt, prompt, undo });
  // The model's own text soon outgrows its context, and must still be continued.
  const request = { prompt, truncate_prompt_tokens: model().context_length };
  const reason = await generate("completions", request, (piece) => {
    const box = $("text"), end = box.value.length;
    state.text += piece;
    box.setRangeText(piece, end, end, "preserve");
    box.scrollTop = box.scrollHeight;
  });
  finish(state.text === prompt && reason !== "stop" ? before : conversation());
}

async function send() {
  if (running) return;
  if (!model().chat) return complete(state.text, null);
  const content = $("message").value;
  if (!content.trim()) return;
  setMessage("");
  const answered = answer([...state.messages, { role: "user", content }], null);
  scrollToEnd();
  if (!(await answered)) setMessage(content + $("message").value);
}

function regenerate() {
  if (!model().chat) return complete(state.prompt, conversation());
  // An answer that was stopped does not take the place of the whole one before it.
  const isPartial = ["stopped", "broken off"].includes(state.messages.at(-1).note);
  return answer(state.messages.slice(0, -1), (isPartial && state.undo) || conversation());
}

function setMessage(text) {
  const box = $("message");
  if (box.value !== text) box.value = text;
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
}

function scrollToEnd() {
  document.querySelector("main").scrollTop = $("messages").scrollHeight;
}

// Keep the end in view through a change, unless the reader has scrolled away from it.
function following(update) {
  const main = document.querySelector("main");
  const atEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 40;
  update();
  if (atEnd && $("login").hidden) scrollToEnd();
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Make `old` like `fresh` by the least change, so that what the reader has selected stays selected.
function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.className !== fresh.className) return old.replaceWith(fresh);
  if (old.nodeType !== Node.TEXT_NODE) return patchChildren(old, [...fresh.childNodes]);
  let same = 0;
  while (same < old.length && old.data[same] === fresh.data[same]) same++;
  old.replaceData(same, old.length, fresh.data.slice(same));
}

function patchChildren(parent, children) {
  children.forEach((child, at) => (parent.childNodes[at] ? patch(parent.childNodes[at], child) : parent.append(child)));
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

// Of Markdown, only fenced code is set apart. A fence that is still open runs to the end.
function blocksOf(content) {
  const blocks = [{ lines: [] }];
  for (const line of content.split(/\r?\n/)) {
    const { fence, indent, lines } = blocks.at(-1);
    const [, lead, mark, language] = line.match(/^(\s*(?:(?:[-*+]|\d+[.)]) +)?)(`{3,}(?!.*`)|~{3,})(.*)$/) ?? [];
    // As in CommonMark, a fence may follow a list's marker, and one that is indented much further is code.
    const closes = mark?.startsWith(fence) && !(lead + language).trim() && lead.length < indent + 4;
    if (mark && !fence) {
      if (lead.trim()) lines.push(lead.trimEnd());
      blocks.push({ fence: mark, indent: lead.length, lines: [] });
    } else if (closes) blocks.push({ lines: [] });
    else lines.push(fence ? line.slice(Math.min(indent, line.search(/\S|$/))) : line);
  }
  return blocks.map(({ fence, lines }) => ({ isCode: Boolean(fence), text: lines.join("\n") }));
}

function drawMessage({ role, content, model, note }) {
  const caption = model ? [element("small", {}, [label(model), note].filter(Boolean).join(" · "))] : [];
  const parts = blocksOf(content).flatMap(({ isCode, text }, _, all) => {
    if (isCode) return element("pre", {}, text);
    return text.trim() || all.length === 1 ? element("p", { dir: "auto" }, text.replace(/^\n+|\n+$/g, "")) : [];
  });
  return element("article", { className: role }, ...caption, ...parts);
}

// A model on the Hub is shown without its owner, unless another would then look the same.
function label(id) {
  const short = (name) => name.split("/").at(-1);
  return models.some((other) => other.id !== id && short(other.id) === short(id)) ? id : short(id);
}

function draw() {
  const { id, chat, context_length: context } = model();
  const shown = {
    welcome: chat && !state.messages.length, messages: chat, message: chat, "system-field": chat, completion: !chat,
    stop: running, send: !running, regenerate: !running && (chat ? state.messages.length : state.prompt !== null),
    undo: !running && state.undo && chat === "messages" in state.undo,
  };
  for (const [part, visible] of Object.entries(shown)) $(part).hidden = !visible;
  $("model").disabled = $("clear").disabled = $("text").readOnly = $("messages").ariaBusy = Boolean(running);
  $("send").textContent = chat ? "Send" : "Continue";
  $("welcome").querySelector("h2").textContent = label(id);
  $("welcome").querySelector("p").textContent = `Ask it something. It remembers ${context.toLocaleString("en")} tokens.`;
  const isLive = (message) => running && message === state.messages.at(-1);
  patchChildren($("messages"), state.messages.map((each) => drawMessage(isLive(each) ? { ...each, note: null } : each)));
  if ($("text").value !== state.text) $("text").value = state.text;
  $("model").value = id;
}

function drawSettings() {
  $("system").value = state.system;
  $("temperature").value = $("temperature-shown").value = state.temperature;
  $("max-tokens").value = state.maxTokens;
}

async function listModels() {
  const listed = (await (await call("models")).json()).data;
  if (running || JSON.stringify(listed) === JSON.stringify(models)) return;
  const gone = models.length && !listed.some(({ id }) => id === state.model) && label(state.model);
  models = listed;
  if (!model()) state.model = models[0].id;
  if (gone) showError(new Error(`The server no longer has ${gone}. It has ${label(state.model)} instead.`));
  $("model").replaceChildren(...models.map(({ id }) => new Option(label(id), id)));
  draw();
}

async function connect() {
  showError(null);
  try {
    apiKey ||= sessionStorage.getItem(STORED) ?? "";
  } catch {} // Without storage, the key is asked for after each reload.
  try {
    await listModels();
  } catch (error) {
    return showError(error);
  }
  try {
    sessionStorage.setItem(STORED, apiKey);
  } catch {}
  for (const part of ["model", "clear", "show-settings", "composer"]) $(part).hidden = false;
  $("login").hidden = true;
  drawSettings();
  scrollToEnd();
  focus();
}

function focus() {
  $(model().chat ? "message" : "text").focus();
}

function start(values) {
  change(values);
  showError(null);
  $("status").textContent = "";
  draw();
  scrollToEnd();
}

$("login").onsubmit = (event) => {
  event.preventDefault();
  apiKey = $("key").value.trim();
  connect();
};
$("composer").onsubmit = (event) => {
  event.preventDefault();
  send();
};
$("message").onkeydown = (event) => {
  // Enter also accepts a word in an input method, as for Japanese.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  send();
};
$("text").onkeydown = (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) send();
};
$("message").oninput = () => setMessage($("message").value);
$("text").oninput = () => {
  change({ text: $("text").value, prompt: null }); // Regenerating now would undo the user's edit.
  $("regenerate").hidden = true;
};
$("stop").onclick = () => running?.abort();
$("regenerate").onclick = regenerate;
// The second half of a double tap would take back the first: Send and Stop swap places, and Undo undoes itself.
let lastTap = null;
document.addEventListener("click", (tap) => {
  if (!tap.detail || !tap.target.closest("button")) return; // A key's click has no detail.
  const isSecond = lastTap && (tap.detail > 1 || tap.timeStamp - lastTap.timeStamp < DOUBLE_TAP_MS)
    && Math.hypot(tap.clientX - lastTap.clientX, tap.clientY - lastTap.clientY) < DOUBLE_TAP_PIXELS;
  if (!isSecond) return void (lastTap = tap);
  tap.preventDefault();
  tap.stopPropagation();
}, { capture: true });
$("undo").onclick = () => start({ ...state.undo, undo: conversation() });
$("model").onchange = () => start({ model: $("model").value });
$("clear").onclick = () => {
  const empty = model().chat ? { messages: [] } : { text: "", prompt: null };
  if ((model().chat ? state.messages : state.text).length) start({ ...empty, undo: conversation() });
  focus();
};
$("show-settings").onclick = () => {
  $("settings").hidden = !$("settings").hidden;
  $("show-settings").ariaExpanded = !$("settings").hidden;
};
$("system").oninput = () => change({ system: $("system").value });
$("temperature").oninput = () => {
  change({ temperature: $("temperature").valueAsNumber });
  drawSettings();
};
$("max-tokens").onchange = () => {
  const { valueAsNumber, min, max } = $("max-tokens");
  if (!Number.isNaN(valueAsNumber)) change({ maxTokens: Math.min(Math.max(Math.round(valueAsNumber), min), max) });
  drawSettings();
};
// A reload in the middle of an answer keeps what there is of it.
addEventListener("pagehide", () => running && change(conversation()));
// Follow other tabs, so that this one never stores an outdated conversation over theirs.
addEventListener("storage", ({ key, oldValue, newValue }) => {
  if (key !== STORED || !newValue || !models.length) return;
  const [old, { model: theirs, ...stored }] = [JSON.parse(oldValue) ?? {}, JSON.parse(newValue)];
  const { messages, text, prompt, undo, ...settings } = stored;
  Object.assign(state, running ? settings : stored);
  if (running && JSON.stringify(conversation(old)) !== JSON.stringify(conversation(stored))) displaced = conversation(stored);
  drawSettings();
  following(draw);
});
addEventListener("focus", () => {
  if ($("login").hidden) models.length ? listModels().catch(() => {}) : connect();
});

connect();
