// The page is a client of the API like any other. Text from users and models is only ever set as text.

const $ = (id) => document.getElementById(id);
const STORED = "overnight";

const state = {
  model: "", system: "", temperature: 0.8, maxTokens: 512,
  messages: [], // Each has a role and content. An answer also has its model's name, and may have a note.
  text: "", prompt: null, // These are the completion box, and what it held before it was last continued.
  ...restore(),
};
let models = [];
let apiKey = "";
let running = null; // This aborts the request that is under way.

// A browser may forbid storage, or run out of it. The page then works until it is reloaded.
function restore() {
  try {
    return JSON.parse(localStorage.getItem(STORED));
  } catch {
    return {};
  }
}

function store() {
  try {
    localStorage.setItem(STORED, JSON.stringify(state));
  } catch {
    $("status").textContent = "This browser will not keep the conversation.";
  }
}

const model = () => models.find(({ id }) => id === state.model);

async function call(path, body, signal) {
  const headers = { "Content-Type": "application/json", ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
  const response = await fetch(`v1/${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
  if (response.status === 401) $("login").hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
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
  $("error").hidden = !error;
}

// Stream a request into `write`, and return why it ended: "stop", "length", "stopped" or "failed".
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
    return "failed";
  } finally {
    running = null;
  }
}

function showUsage({ usage, dropped_messages: dropped }, seconds) {
  const count = (number) => Math.round(number).toLocaleString("en");
  $("status").textContent = [
    usage.completion_tokens > 1 && seconds > 0.05 && `${count(usage.completion_tokens / seconds)} tokens/s`,
    `${count(usage.total_tokens)} tokens, in a context of ${count(model().context_length)}`,
    dropped && `the first ${count(dropped)} messages no longer fit, and were left out`,
  ].filter(Boolean).join(" · ");
}

// Answer the last of `messages`. If the server refuses, the conversation stays as it was.
async function answer(messages) {
  const before = state.messages;
  const reply = { role: "assistant", content: "", model: state.model };
  const system = state.system.trim() ? [{ role: "system", content: state.system }] : [];
  const request = { messages: [...system, ...messages.map(({ role, content }) => ({ role, content }))] };
  state.messages = [...messages, reply];
  const reason = await generate("chat/completions", request, (piece) => {
    reply.content += piece;
    following(() => $("messages").lastElementChild.replaceWith(drawMessage(reply)));
  });
  reply.note = { length: "cut off at its limit", stopped: "stopped", failed: "broken off" }[reason];
  const refused = reason === "failed" && !reply.content;
  if (refused) state.messages = before;
  following(draw);
  store();
  return !refused;
}

async function complete(prompt) {
  const before = { text: state.text, prompt: state.prompt };
  Object.assign(state, { text: prompt, prompt });
  // The model's own text soon outgrows its context, and must still be continued.
  const request = { prompt, truncate_prompt_tokens: model().context_length };
  const reason = await generate("completions", request, (piece) => {
    $("text").value = state.text += piece;
    $("text").scrollTop = $("text").scrollHeight;
  });
  if (reason === "failed" && state.text === prompt) Object.assign(state, before);
  draw();
  store();
}

async function send() {
  if (running) return;
  if (!model().chat) return complete(state.text);
  const content = $("message").value;
  if (!content.trim()) return;
  setMessage("");
  const answered = answer([...state.messages, { role: "user", content }]);
  scrollToEnd();
  if (!(await answered)) setMessage(content + $("message").value);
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
function following(change) {
  const main = document.querySelector("main");
  const atEnd = main.scrollHeight - main.scrollTop - main.clientHeight < 40;
  change();
  if (atEnd) scrollToEnd();
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Of Markdown, only fenced code is set apart. A fence that is still open runs to the end.
function drawMessage({ role, content, model, note }) {
  const caption = model ? [element("small", {}, [label(model), note].filter(Boolean).join(" · "))] : [];
  const parts = content.split(/\n?^```[\w+#-]*$\n?/m).flatMap((text, index, all) => {
    if (index % 2) return element("pre", {}, text);
    return text.trim() || all.length === 1 ? element("p", { dir: "auto" }, all.length > 1 ? text.trim() : text) : [];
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
  };
  for (const [part, visible] of Object.entries(shown)) $(part).hidden = !visible;
  $("model").disabled = $("clear").disabled = $("text").readOnly = $("messages").ariaBusy = Boolean(running);
  $("send").textContent = chat ? "Send" : "Continue";
  $("welcome").querySelector("h2").textContent = label(id);
  $("welcome").querySelector("p").textContent = `Ask it something. It remembers ${context.toLocaleString("en")} tokens.`;
  $("messages").replaceChildren(...state.messages.map(drawMessage));
  $("text").value = state.text;
}

function drawSettings() {
  $("system").value = state.system;
  $("temperature").value = $("temperature-shown").value = state.temperature;
  $("max-tokens").value = state.maxTokens;
}

async function connect() {
  try {
    apiKey ||= sessionStorage.getItem(STORED) ?? "";
    sessionStorage.setItem(STORED, apiKey);
  } catch {} // Without storage, the key is asked for after each reload.
  try {
    models = (await (await call("models")).json()).data;
  } catch (error) {
    return showError(apiKey || $("login").hidden ? error : null);
  }
  showError(null);
  if (!model()) state.model = models[0].id;
  $("model").replaceChildren(...models.map(({ id }) => new Option(label(id), id, false, id === state.model)));
  for (const part of ["model", "clear", "show-settings", "composer"]) $(part).hidden = false;
  $("login").hidden = true;
  drawSettings();
  draw();
  scrollToEnd();
  focus();
}

function focus() {
  $(model().chat ? "message" : "text").focus();
}

function change(values) {
  Object.assign(state, values);
  store();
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
$("regenerate").onclick = () => (model().chat ? answer(state.messages.slice(0, -1)) : complete(state.prompt));
$("model").onchange = () => start({ model: $("model").value });
$("clear").onclick = () => {
  start(model().chat ? { messages: [] } : { text: "", prompt: null });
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
addEventListener("pagehide", () => running && store());

connect();
