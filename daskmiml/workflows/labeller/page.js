// Shows one bag at a time, and turns keys and clicks into answers. Users' text only ever becomes text nodes.

const MOST_SHOWN_LABELS = 50; // nobody scrolls through more, and typing finds the rest
const HOW_CHOSEN = {
  suggested: "Suggested as one to learn from.",
  random: "Drawn at random, to measure the model by.",
  suspect: "Labelled already, but perhaps wrongly.",
};

const byId = (id) => document.getElementById(id);
const sheet = JSON.parse(byId("sheet").textContent);
const progress = new Progress(sheet);
const labels = new Labels(sheet, progress);
const search = byId("search");

let place = progress.state.place; // each tab has its own
let offered = []; // this bag's labels, in an order that ticking doesn't change
let shownMarks = 0;

const currentBag = () => sheet.bags[place];
const ticked = () => progress.labelsOf(currentBag()) ?? currentBag().given ?? [];
const query = () => tidy(search.value);
const boxes = () => [...byId("labels").querySelectorAll("input")];
const listed = (names) => names.join(", ") || "no label";
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// What is shown

function showBag() {
  const bag = currentBag();
  const size = sheet.hasText ? "" : ` ${counted(bag.nInstances, "instance")}.`;
  byId("heading").textContent = bag.id;
  byId("about").textContent = `${place + 1} of ${sheet.bags.length}. ${HOW_CHOSEN[bag.chosen]}${size}`;
  byId("doubts").textContent = bag.given ? `Given: ${listed(bag.given)}. ${bag.doubts}` : "";
  byId("text").replaceChildren(...bag.parts.map(partElement));
  byId("proposal").textContent = bag.proposal ? `Accept: ${listed(bag.proposal)}` : "";
  byId("accept").hidden = !bag.proposal;
  byId("keep").hidden = !bag.given;
  byId("back").disabled = place === 0;
  search.value = "";
  offered = labels.forBag(bag);
  shownMarks = 0;
  showLabels();
  showProgress();

  const pane = byId("bag");
  byId("find-key").hidden = !pane.querySelector("mark") || pane.scrollHeight <= pane.clientHeight;
  pane.scrollTop = 0;
  byId("choices").scrollTop = 0;
}

function partElement(part) {
  if (part.keyFor.length === 0) return element("span", {}, part.before, part.text);
  const tag = element("span", { className: "tag" }, `key for ${listed(part.keyFor)}`);
  return element("span", {}, part.before, element("mark", {}, part.text), tag);
}

function showNextMark() {
  const marks = byId("text").querySelectorAll("mark");
  marks[shownMarks % marks.length].scrollIntoView({ block: "center" });
  shownMarks += 1;
}

function showLabels() {
  const names = query() ? labels.matching(query()) : offered;
  const shown = names.filter((name, number) => number < MOST_SHOWN_LABELS || ticked().includes(name));
  byId("labels").replaceChildren(...shown.map(labelElement));
  byId("labels").classList.toggle("found", query() !== "");
  byId("more").textContent = aboutTheRest(names.length, shown.length);
  byId("add").hidden = !query() || labels.has(query());
  byId("add").textContent = `Add “${query()}” as a new label`;
}

function aboutTheRest(nNames, nShown) {
  if (nNames > nShown) return `Type to find ${counted(nNames - nShown, "more label")}.`;
  if (nNames > 0) return "";
  return query() ? "No label matches." : "There is no label yet. Type a name to add one.";
}

function labelElement(name, number) {
  const bag = currentBag();
  const box = element("input", { type: "checkbox", value: name, checked: ticked().includes(name) });
  box.addEventListener("change", () => tick(name, box.checked));
  const description = element("span", { className: "aside" }, labels.descriptions.get(name) ?? "new");
  const row = element("label", {}, box, element("span", { className: "name", dir: "auto" }, name, description));
  const probability = new Map(bag.likeliest).get(name);
  if (probability !== undefined) {
    const proposed = bag.proposal.includes(name) ? "proposed, " : "";
    row.append(element("span", { className: "aside" }, `${proposed}${Math.round(100 * probability)}%`));
  }
  if (number < DIGIT_KEYS && !query()) {
    box.ariaKeyShortcuts = number + 1;
    row.append(element("kbd", { ariaHidden: "true" }, number + 1));
  }
  return row;
}

function showProgress() {
  const total = sheet.bags.length;
  Object.assign(byId("bar"), { max: total, value: progress.count });
  byId("count").textContent = `${progress.count} of ${total} done`;
  byId("save").disabled = progress.count === 0;
  byId("forgetful").hidden = progress.isKept;
  byId("answer").textContent = aboutTheAnswer(currentBag());
  if (progress.state.isUnsaved) byId("saved").textContent = "";
  const options = sheet.bags.map((bag, number) => new Option(`${number + 1}: ${stateOf(bag)}`));
  byId("jump").replaceChildren(...options);
  byId("jump").selectedIndex = place;
}

function stateOf(bag) {
  if (progress.labelsOf(bag)) return "done";
  return progress.isSkipped(bag) ? "skipped" : "to do";
}

function aboutTheAnswer(bag) {
  const names = progress.labelsOf(bag);
  if (names) return `Your answer: ${listed(names)}`;
  const state = progress.isSkipped(bag) ? "Skipped" : "No answer yet";
  return bag.given ? `${state}, so its labels stay` : state;
}

function offerWorkLeftBehind() {
  for (const earlier of Progress.leftBehind(sheet)) {
    const button = element("button", { type: "button" }, "Save those");
    const text = `An earlier sheet of this name has ${counted(earlier.count, "unsaved answer")}. `;
    const notice = element("p", {}, text, button);
    button.addEventListener("click", () => {
      earlier.save(`earlier-${sheet.fileName}`);
      notice.remove();
    });
    byId("notices").append(notice);
  }
}

// What the user does

function goTo(number) {
  place = number;
  progress.update({ place });
  showBag();
}

// The focus leaves the button, or Enter would press it again for a bag that nobody has read.
function turnTo(number) {
  goTo(number);
  byId("bag").focus();
}

function back() {
  if (place > 0) turnTo(place - 1);
}

function next() {
  if (place + 1 < sheet.bags.length) return turnTo(place + 1);
  turnTo(place);
  const nOpen = sheet.bags.length - progress.count;
  const open = nOpen ? `, and ${counted(nOpen, "bag")} will stay without an answer` : "";
  byId("saved").textContent = `That was the last one${open}. Save downloads your answers.`;
  byId("save").focus();
}

function tick(name, isOn) {
  const others = ticked().filter((other) => other !== name);
  const names = isOn ? [...others, name] : others;
  // To take back a tick doesn't say that the bag has no label. To untick all that it was given does.
  progress.answer(currentBag(), names.length > 0 || currentBag().given ? names : null);
  showProgress();
  if (!query()) return;
  search.value = "";
  offered = labels.forBag(currentBag());
  showLabels();
  const box = boxes().find((each) => each.value === name);
  (box ?? byId("bag")).focus();
}

function answerAndGoOn(names) {
  if (!names) return;
  progress.answer(currentBag(), names);
  next();
}

function skip() {
  progress.skip(currentBag());
  next();
}

function addLabel() {
  labels.add(query());
  tick(query(), true);
}

function save() {
  if (progress.count === 0) return;
  progress.save(sheet.fileName);
  const command = element("code", {}, `daskmiml annotate STORE ${sheet.fileName}`);
  byId("saved").replaceChildren(`Downloaded ${counted(progress.count, "answer")}. Now run `, command);
}

const accept = () => answerAndGoOn(currentBag().proposal);
const sayNoLabel = () => answerAndGoOn([]);

// The keyboard

// No letter is a command, so that starting to type a label's name never does harm.
const COMMANDS = new Map([
  ["=", accept],
  ["+", accept],
  ["0", sayNoLabel],
  ["-", skip],
  ["ArrowLeft", back],
  ["ArrowRight", next],
  ["Enter", next],
  ["/", () => search.focus()],
]);

function commandFor(event) {
  const key = event.key;
  const hasModifier = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (hasModifier) return key === "s" && !event.altKey ? save : null;
  if (key === "Escape") return leaveSearch;
  if (event.target.matches("select") || (key === "Enter" && event.target.matches("button"))) return null;
  if ((key === "ArrowDown" || key === "ArrowUp") && event.target.closest("#search, #choices")) {
    return () => moveFocus(key === "ArrowDown" ? 1 : -1);
  }
  if (event.target === search) return key === "Enter" ? takeFirstMatch : null;
  if (!progress.state.usesKeys) return null;
  if (/^[1-9]$/.test(key)) return () => boxes()[key - 1]?.click();
  if (key === "Enter" && query() && event.target.type === "checkbox") return () => event.target.click();
  if (/^\p{L}$/u.test(key)) search.focus(); // the letter then lands there
  return COMMANDS.get(key);
}

// A new label takes a second Enter, so that a slip of the finger doesn't add one.
function takeFirstMatch() {
  if (!query()) return next();
  const [first] = boxes();
  if (first) tick(first.value, true);
  else byId("add").focus();
}

function leaveSearch() {
  search.value = "";
  showLabels();
  byId("bag").focus();
}

function moveFocus(step) {
  const stops = [search, ...boxes(), byId("add")];
  stops[stops.indexOf(document.activeElement) + step]?.focus();
}

function onKey(event) {
  if (event.isComposing || byId("help").open) return;
  const command = commandFor(event);
  if (!command) return;
  event.preventDefault();
  // A key that is held down must not answer for bag after bag.
  if (!event.repeat || event.key.startsWith("Arrow")) command();
}

const CLICKS = {
  accept,
  keep: () => answerAndGoOn(currentBag().given),
  none: sayNoLabel,
  add: addLabel,
  back,
  skip,
  next,
  save,
  "find-key": showNextMark,
  "help-button": () => byId("help").showModal(),
};
for (const [id, action] of Object.entries(CLICKS)) {
  // The second click of a double click would land on the next bag.
  const answers = ["accept", "keep", "none", "skip"].includes(id);
  byId(id).addEventListener("click", (event) => {
    if (event.detail < 2 || !answers) action();
  });
}
document.addEventListener("keydown", onKey);
search.addEventListener("input", showLabels);
byId("jump").addEventListener("change", (event) => goTo(event.target.selectedIndex));
byId("use-keys").checked = progress.state.usesKeys;
byId("use-keys").addEventListener("change", (event) => progress.update({ usesKeys: event.target.checked }));

// Another tab has the same sheet open.
window.addEventListener("storage", (event) => {
  if (event.key !== progress.storageKey) return;
  progress.load();
  showBag();
});
window.addEventListener("beforeunload", (event) => {
  if (!progress.isKept && progress.needsSaving) event.preventDefault();
});

offerWorkLeftBehind();
turnTo(place);
