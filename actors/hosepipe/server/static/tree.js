// Draws a `tree` frame as table rows. Every name goes in as text.

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const seconds = (time) => (time === null ? "" : time < 1 ? `${Math.round(time * 1000)} ms` : `${time.toFixed(2)} s`);

function bar(state, from, length) {
  const fill = element("span", `fill ${state}`);
  fill.style.marginLeft = `min(${100 * from}%, 100% - 8px)`;
  fill.style.width = `${100 * Math.min(length, 1)}%`;
  return element("span", "bar", fill);
}

function row(className, depth, name, kind, state, picture, numbers) {
  const label = element("td", "name", name, element("small", "", kind));
  label.style.paddingLeft = `${Math.min(depth, 12) * 14}px`;
  label.title = name;
  const cells = numbers.map((number) => element("td", "number", String(number)));
  cells[1].classList.toggle("lost", Boolean(numbers[1]));
  const shown = element("td", "", element("span", `state ${state}`, state));
  return element("tr", className, label, shown, element("td", "", picture), ...cells);
}

function queueRow(queue, depth) {
  const fill = queue.buffered / queue.capacity;
  const state = queue.detached ? "detached" : fill >= 0.85 ? "full" : fill ? "filling" : "empty";
  const count = `${queue.buffered}/${queue.capacity}`;
  return row("queue", depth, queue.name, "", state, bar(state, 0, fill), [count, queue.dropped || "", "", ""]);
}

export function treeRows({ actors, client }) {
  const span = Math.max(0.001, ...actors.map((actor) => actor.started + actor.elapsed));
  const ids = new Set(actors.map((actor) => actor.id));
  const rows = [];
  function visit(actor, depth) {
    const { name, kind, state } = actor;
    const timeline = bar(state, actor.started / span, actor.elapsed / span);
    const numbers = [actor.chunks || "", actor.dropped || "", seconds(actor.first_chunk), seconds(actor.elapsed)];
    rows.push(row("actor", depth, name, kind === name ? "" : kind, state, timeline, numbers));
    for (const child of actors) if (child.parent === actor.id) visit(child, depth + 1);
    for (const queue of actor.queues) rows.push(queueRow(queue, depth + 1));
  }
  for (const actor of actors) if (!ids.has(actor.parent)) visit(actor, 0);
  return [...rows, queueRow({ ...client, name: "this page" }, 1)];
}
