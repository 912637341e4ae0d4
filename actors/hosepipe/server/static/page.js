import { Client } from "./hosepipe.js";
import { treeRows } from "./tree.js";

const $ = (id) => document.getElementById(id);
const url = new URL("ws", location.href).href.replace(/^http/, "ws");
let client;
let run = null;

function show(id, state) {
  $(id).textContent = state;
  $(id).className = `state ${state}`;
}

function updateButtons() {
  $("send").disabled = Boolean(run) || !client.offer;
  $("stop").disabled = !run;
}

function connect() {
  const token = sessionStorage.getItem("token");
  let isFirst = true;
  client = new Client(url, {
    token,
    onState(state) {
      show("connection", state === "open" ? "connected" : state);
      $("login").hidden = state !== "unauthorized";
      $("main").hidden = state === "unauthorized";
      $("refused").hidden = !token;
      if (state === "open") {
        offer(client.offer);
        if (isFirst) carryOn();
        isFirst = false;
      }
      updateButtons();
    },
  });
}

function offer({ targets, allow }) {
  const chosen = $("target").value;
  $("target").replaceChildren(...targets.map((name) => new Option(name, name, false, name === chosen)));
  $("actors").hidden = !allow.includes("tree");
}

const onTree = (frame) => $("tree").replaceChildren(...treeRows(frame));

function carryOn() {
  const saved = JSON.parse(sessionStorage.getItem("run"));
  if (!saved) return;
  $("prompt").value = saved.prompt;
  if (client.offer.targets.includes(saved.target)) $("target").value = saved.target;
  follow(client.resume(saved.id, saved.after ?? 0, { onTree }), saved, saved.text ?? "");
}

async function follow(started, saved, textSoFar) {
  run = started;
  $("answer").replaceChildren(textSoFar);
  $("tree").replaceChildren();
  $("problem").hidden = true;
  show("status", textSoFar ? "streaming" : "waiting");
  updateButtons();
  remember(saved);
  // What has been shown is saved too if it fits, since the server may have dropped its beginning.
  onpagehide = () => remember({ ...saved, after: started.seq, text: $("answer").textContent });
  try {
    for await (const item of started) {
      $("answer").append(typeof item === "string" ? item : `${JSON.stringify(item, null, 2)}\n`);
      if ($("status").textContent === "waiting") show("status", "streaming");
    }
    show("status", started.outcome === "end" ? "finished" : "stopped");
  } catch (error) {
    show("status", "failed");
    $("problem").textContent = `${error.message} (${error.code})`;
    $("problem").hidden = false;
  }
  onpagehide = run = null;
  sessionStorage.removeItem("run");
  updateButtons();
}

function remember(saved) {
  try {
    sessionStorage.setItem("run", JSON.stringify(saved));
  } catch {
    // The storage is full. What was saved before still holds.
  }
}

$("ask").onsubmit = (event) => {
  event.preventDefault();
  if ($("send").disabled) return;
  const [target, prompt] = [$("target").value, $("prompt").value];
  const started = client.start(target, prompt, $("actors").hidden ? {} : { onTree });
  follow(started, { id: started.id, target, prompt }, "");
};

$("prompt").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("ask").requestSubmit();
};

$("stop").onclick = () => run?.cancel();

$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  $("token").value = "";
  client.close();
  connect();
};

connect();
