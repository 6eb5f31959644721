// The form is drawn from page.json, so it suits every model.
const $ = (selector) => document.querySelector(selector);
const ACCEPTED = { picture: "image/*", video: "video/*,image/*,.mkv,.ts,.mts,.y4m", poses: ".npy", cameras: "" };
const NOUNS = { picture: "picture", video: "video", poses: "file", cameras: "file" };
const chosen = new Map(); // the files of each input, which stay when another use is picked
const addresses = new Map(); // each file's blob: URL
let server, use, running, shownResult, headers = {};

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

const megabytes = (bytes) => (bytes < 2 ** 20 ? `${Math.ceil(bytes / 1024)} kB` : `${(bytes / 2 ** 20).toFixed(1)} MB`);
const duration = (seconds) => (seconds < 90 ? `${Math.ceil(seconds)} s` : `${Math.round(seconds / 60)} min`);
const asksOf = (one) => [...one.inputs, ...one.options, ...one.output];

function filesOf(input) {
  const key = `${input.name} ${input.many}`;
  return chosen.get(key) ?? chosen.set(key, []).get(key);
}

function addressOf(file) {
  return addresses.get(file) ?? addresses.set(file, URL.createObjectURL(file)).get(file);
}

/** A picture or a player, or the file's ending where the browser cannot show it. */
function preview(file, attributes = {}) {
  const ending = make("span", { class: "preview" }, file.name.split(".").pop().slice(0, 5).toUpperCase());
  const common = { class: "preview", src: addressOf(file), onerror: (event) => event.target.replaceWith(ending) };
  if (file.type.startsWith("image/")) return make("img", { ...common, alt: attributes["aria-label"] ?? "" });
  return make("video", { ...common, playsinline: true, ...attributes });
}

function placeOf(input, index) {
  if (!input.many) return input.label;
  return index === 0 ? "Start" : index === filesOf(input).length - 1 ? "End" : `Stop ${index}`;
}

// The form

function inputField(input) {
  const files = filesOf(input), list = make("ol", { class: "files" }), invitation = make("span", {});
  const picker = make("input", {
    id: `field-${input.name}`, name: input.name, type: "file", class: "unseen", multiple: input.many, accept: ACCEPTED[input.kind],
    onchange: () => { add(picker.files); picker.value = ""; },
  });

  function add(more) {
    if (!more.length) return;
    files.splice(input.many ? files.length : 0, 1, ...[...more].slice(0, input.many ? undefined : 1));
    complain("");
    draw();
  }

  function row(file, index) {
    const button = (sign, verb, act, allowed = true) => make("button", {
      type: "button", class: verb.split(" ").pop(), title: verb, "aria-label": `${verb}: ${file.name}`, "aria-disabled": String(!allowed),
      onclick: () => allowed && act(),
    }, sign);
    const move = (step, way) => button(step < 0 ? "↑" : "↓", `Move ${way}`, () => {
      files.splice(index + step, 0, ...files.splice(index, 1));
      draw();
      list.children[index + step].querySelector(`.${way}`).focus();
    }, index + step in files);
    const remove = button("✕", "Remove", () => { files.splice(index, 1); complain(""); draw(); picker.focus(); });
    const about = make("small", {}, `${input.many ? `${placeOf(input, index)} · ` : ""}${megabytes(file.size)}`);
    const name = make("div", { class: "name" }, make("span", { title: file.name }, file.name), about);
    const moves = input.many ? [move(-1, "earlier"), move(1, "later")] : [];
    return make("li", {}, preview(file, { tabindex: -1, "aria-hidden": "true" }), name, ...moves, remove);
  }

  function draw() {
    const noun = NOUNS[input.kind];
    list.replaceChildren(...files.map(row));
    invitation.textContent = input.many ? `Add ${noun}s` : `Choose ${files.length ? "another" : "a"} ${noun}`;
  }

  draw();
  const field = make("fieldset", {
    ondragover: (event) => { event.preventDefault(); field.classList.add("over"); },
    ondragleave: () => field.classList.remove("over"),
    ondrop: (event) => { event.preventDefault(); field.classList.remove("over"); add(event.dataTransfer.files); },
  }, make("legend", {}, input.label + (input.optional ? " (optional)" : "")), input.help && make("small", {}, input.help),
  list, make("label", { class: "pick" }, picker, invitation));
  return field;
}

function optionField({ name, label, help, type, choices, start }) {
  const common = { id: `field-${name}`, name, "aria-describedby": help && `help-${name}` };
  const about = help && make("small", { id: `help-${name}` }, help);
  if (type === "switch") {
    return make("div", {}, make("label", {}, make("input", { ...common, type: "checkbox", checked: start }), label), about);
  }
  const control = type === "choice"
    ? make("select", common, ...choices.map(([value, text]) => new Option(text, value ?? "")))
    : make("input", { ...common, type: "text", value: [start].flat().join(" "), placeholder: "Automatic", autocomplete: "off" });
  return make("div", {}, make("label", { for: common.id }, label), control, about);
}

function drawForm(picked) {
  use = picked;
  const main = use.options.filter((option, index) => index === 0 || option.is_main);
  $("#inputs").replaceChildren(...use.inputs.map(inputField));
  $("#main-options").replaceChildren(...main.map(optionField));
  $("#more-options").replaceChildren(...[...use.options, ...use.output].filter((one) => !main.includes(one)).map(optionField));
  complain("");
}

/** The server writes a field as {name}. */
function inOurWords(template) {
  const labels = new Map(asksOf(use).map((ask) => [ask.name, `“${ask.label}”`]));
  return template.replace(/\{(\w+)\}/g, (whole, name) => labels.get(name) ?? name.replaceAll("_", " "));
}

function complain(template) {
  $("#problem").textContent = inOurWords(template);
  $("[aria-invalid]")?.removeAttribute("aria-invalid");
  const blamed = document.getElementById(`field-${template.match(/\{(\w+)\}/)?.[1]}`);
  if (!blamed) return;
  blamed.closest("details")?.setAttribute("open", "");
  blamed.setAttribute("aria-invalid", "true");
  blamed.focus();
}

// The request

class Refusal extends Error {}

function formData() {
  const body = new FormData(), files = use.inputs.flatMap(filesOf), most = server.limits.upload_bytes;
  for (const input of use.inputs) {
    if (!filesOf(input).length && !input.optional) throw new Refusal(`Choose a file for {${input.name}}.`);
    for (const file of filesOf(input)) body.append(input.name, file);
  }
  const bytes = files.reduce((sum, file) => sum + file.size, 0), names = files.map((file) => file.name).join(", ");
  if (bytes > most) throw new Refusal(`This server takes ${megabytes(most)} at most, not ${megabytes(bytes)} (${names}).`);
  for (const [name, value] of Object.entries(use.sets)) for (const part of [value].flat()) body.append(name, part);
  for (const { name, type } of [...use.options, ...use.output]) {
    const { value, checked } = $(`#field-${name}`);
    const parts = type === "switch" ? [String(checked)] : type === "list" ? value.split(/[\s,]+/) : [value.trim()];
    for (const part of parts.filter(Boolean)) body.append(name, part);
  }
  return body;
}

/** Gives `told` each line of progress. Returns the last line, with the bytes that follow it as `blob`. */
async function post(body, signal, told) {
  const accept = "application/x-frameloom-progress";
  const answer = await fetch(server.command, { method: "POST", body, signal, headers: { ...headers, accept } });
  if (answer.status === 401) throw new Refusal("The server's token has changed. Reload this page.");
  if (!answer.ok) {
    const { template, detail } = await answer.json().catch(() => ({}));
    throw new Refusal(template ?? detail ?? `The server answered with the error ${answer.status}. Try again.`);
  }
  const reader = answer.body.getReader(), parts = [];
  let held = new Uint8Array(), last;
  for (let read; !(read = await reader.read()).done;) {
    if (last) { parts.push(new Blob([read.value])); continue; } // a browser may keep blobs on disk
    held = new Uint8Array(await new Blob([held, read.value]).arrayBuffer());
    for (let end; !last && (end = held.indexOf(10)) >= 0;) {
      const line = JSON.parse(new TextDecoder().decode(held.subarray(0, end)));
      held = held.subarray(end + 1);
      if (line.status) last = line;
      told(line);
    }
  }
  if (last && last.status !== 200) throw new Refusal(last.template);
  const blob = new Blob([held, ...parts]);
  if (blob.size !== last?.bytes) throw new Error("The answer broke off.");
  return { ...last, blob };
}

/** A browser gives the same error for every request that fails. */
async function causeOfFailure(files) {
  for (const file of files) {
    const isReadable = await file.slice(0, 1).arrayBuffer().then(() => true, () => false);
    if (!isReadable) return `${file.name} has changed or moved since you chose it. Choose it again.`;
  }
  return "The server does not answer. Check that it is still running, and try again.";
}

function progressTeller() {
  let first;
  return ({ status, ahead, done, total }) => {
    const text = status ? "Downloading…" : ahead ? `Waiting behind ${ahead} other request${ahead > 1 ? "s" : ""}…` : "Working…";
    if ($("#status").textContent !== text) $("#status").textContent = text; // or screen readers would repeat it
    $("#count").textContent = done ? `frame ${done}${total >= done ? ` of ${total}` : ""}` : "";
    if (!done || !(total > done)) return;
    first ??= { done, time: performance.now() };
    Object.assign($("progress"), { max: total, value: done });
    const seconds = (total - done) * (performance.now() - first.time) / (done - first.done) / 1000;
    if (done > first.done) $("#count").append(`, ${duration(seconds)} left`);
  };
}

function setRunning(controller, status) {
  running = controller;
  if (!running && document.activeElement === $("#cancel")) $("#run").focus();
  $("#run").setAttribute("aria-disabled", String(Boolean(running))); // `disabled` would drop the keyboard's focus
  $("#cancel").hidden = $("progress").hidden = !running;
  $("progress").removeAttribute("value");
  $("#status").textContent = status;
  $("#count").textContent = "";
}

async function run() {
  const began = performance.now();
  const originals = use.inputs.flatMap((input) => filesOf(input).map((file, index) => ({ input, file, place: placeOf(input, index) })));
  complain("");
  try {
    const body = formData();
    setRunning(new AbortController(), "Uploading…");
    const answer = await post(body, running.signal, progressTeller());
    setRunning(null, `Done in ${duration((performance.now() - began) / 1000)}.`);
    showResult(answer, body.get("format"), originals);
  } catch (error) {
    const isCancelled = running?.signal.aborted;
    setRunning(null, isCancelled ? "Cancelled." : "");
    if (!isCancelled) complain(error instanceof Refusal ? error.message : await causeOfFailure(originals.map(({ file }) => file)));
  }
}

// The result

/** The original follows the result's player, so that both show the same moment. */
function keepInStep(original, player, slow) {
  original.controls = false;
  player.onplay = player.onpause = player.onseeked = player.onratechange = player.ontimeupdate = () => {
    const time = player.currentTime / slow;
    if (Math.abs(original.currentTime - time) > (player.paused ? 0.001 : 0.15)) original.currentTime = time;
    original.playbackRate = Math.min(16, Math.max(1 / 16, player.playbackRate / slow)); // what browsers allow
    if (player.paused) original.pause();
    else if (!original.ended) original.play().catch(() => {});
  };
}

function showResult({ blob, type, result, notes, source }, format, originals) {
  const file = new File([blob], `${originals[0]?.file.name.replace(/\.[^.]*$/, "") ?? "result"}-${server.command}.${format}`, { type });
  const player = preview(file, { id: "player", controls: true, loop: !source, "aria-label": "The result" });
  const figures = originals.filter(({ input }) => NOUNS[input.kind] !== "file").map(({ input, file: own, place }) => {
    const shown = preview(own, { controls: true, "aria-label": own.name });
    shown.muted = true;
    if (input.name === source?.field && shown.play && player.play) keepInStep(shown, player, source.slow);
    return make("figure", {}, shown, make("figcaption", {}, `${originals.length > 1 ? place : "Original"}: ${own.name}`));
  });
  const timing = result.fps ? `, ${+result.seconds.toFixed(2)} s at ${+result.fps.toFixed(2)} a second` : "";
  const made = make("figure", {}, player, make("figcaption", {}, `Result: ${result.frames} frames${timing}`));
  const pair = make("div", { class: "pair" }, figures.length && make("div", { class: "originals" }, ...figures), made);
  player.onloadedmetadata = () => pair.classList.toggle("wide", player.videoWidth > 2.5 * player.videoHeight);
  $("#shown").replaceChildren(
    pair,
    make("ul", { class: "notes" }, ...notes.map((note) => make("li", {}, inOurWords(note.template)))),
    make("div", { class: "row" }, make("a", { class: "button", href: addressOf(file), download: file.name }, `Download (${megabytes(file.size)})`)),
  );
  URL.revokeObjectURL(addresses.get(shownResult));
  addresses.delete(shownResult);
  shownResult = file;
  player.play?.().catch(() => {}); // a browser may want a click first
  $("#result-title").focus({ preventScroll: true });
  $("#result").scrollIntoView({ block: "nearest" });
}

// The start

async function open() {
  const answer = await fetch("page.json", { headers });
  $("#door").hidden = answer.status !== 401;
  if (answer.status === 401) {
    $("#wrong-token").textContent = headers.authorization ? "That is not this server's token." : "";
    return $("#token").select();
  }
  server = await answer.json();
  document.title = $("h1").textContent = server.model;
  $("#about").textContent = server.uses.length > 1 ? "Pick what to do, add your files, and run." : server.uses[0].title;
  $("#uses").append(...server.uses.map((one, index) => make("label", {},
    make("input", { type: "radio", name: "use", class: "unseen", checked: !index, onchange: () => drawForm(one) }), one.title)));
  $("#uses").hidden = server.uses.length < 2;
  drawForm(server.uses[0]);
  $("main").hidden = false;
  if (headers.authorization) $("#request :is(#uses:not([hidden]), #inputs) input").focus();
}

const start = () => open().catch(async () => { $("#about").textContent = await causeOfFailure([]); });
$("#door").onsubmit = (event) => {
  event.preventDefault();
  headers = { authorization: `Bearer ${$("#token").value.trim().replace(/[^!-~]/g, "?")}` }; // a header holds only ASCII
  start();
};
$("#request").onsubmit = (event) => {
  event.preventDefault();
  if (!running) run();
};
$("#cancel").onclick = () => running.abort();
start();
