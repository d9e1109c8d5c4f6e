// The answers so far. The browser keeps them under the sheet's id, and they become the file for `annotate`.

const STORAGE_PREFIX = "daskmiml-sheet:";

class Progress {
  constructor(sheet, id = sheet.id) {
    this.sheet = sheet;
    this.storageKey = STORAGE_PREFIX + id;
    this.isKept = true; // false once the browser has refused to keep it
    this.state = {
      answers: {}, // by the bag's key: its id, how it was chosen, and its labels
      skipped: [], // keys
      added: [], // labels that the sheet didn't have
      place: 0,
      usesKeys: true,
      isUnsaved: false,
    };
    this.load();
  }

  // The unsaved work on sheets that this one has replaced at its address.
  static leftBehind(sheet) {
    try {
      const keys = Object.keys(localStorage).filter((key) => key.startsWith(STORAGE_PREFIX));
      const ids = keys.map((key) => key.slice(STORAGE_PREFIX.length)).filter((id) => id !== sheet.id);
      const others = ids.map((id) => new Progress(sheet, id));
      return others.filter((other) => other.state.path === location.pathname && other.needsSaving);
    } catch {
      return []; // the browser keeps nothing
    }
  }

  get count() {
    return Object.keys(this.state.answers).length;
  }

  get needsSaving() {
    return this.state.isUnsaved && this.count > 0;
  }

  load() {
    try {
      Object.assign(this.state, JSON.parse(localStorage.getItem(this.storageKey)));
    } catch {
      this.isKept = false;
    }
  }

  update(changes) {
    Object.assign(this.state, changes, { path: location.pathname });
    try {
      localStorage.setItem(this.storageKey, JSON.stringify(this.state));
    } catch {
      this.isKept = false;
    }
  }

  // Null if the bag has no answer. An empty list says that it has no label.
  labelsOf(bag) {
    return this.state.answers[bag.key]?.labels ?? null;
  }

  isSkipped(bag) {
    return this.state.skipped.includes(bag.key);
  }

  answer(bag, labels) {
    const answers = { ...this.state.answers, [bag.key]: { id: bag.id, chosen: bag.chosen, labels } };
    if (labels === null) delete answers[bag.key];
    const skipped = this.state.skipped.filter((key) => key !== bag.key);
    this.update({ answers, skipped, isUnsaved: true });
  }

  skip(bag) {
    this.answer(bag, null);
    this.update({ skipped: [...this.state.skipped, bag.key] });
  }

  save(fileName) {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([this.asCsv()], { type: "text/csv" }));
    link.download = fileName;
    link.click();
    this.update({ isUnsaved: false });
  }

  // Labels are a list in JSON, which is right for any name. The byte order mark is for Excel.
  asCsv() {
    const marked = (name) => (this.state.added.includes(name) ? `${name} ${this.sheet.newMark}` : name);
    const rows = Object.entries(this.state.answers).map(([key, answer]) => {
      const labels = JSON.stringify(answer.labels.map(marked));
      return [answer.id, labels, answer.chosen, key].map(csvCell);
    });
    return "\ufeff" + [this.sheet.columns, ...rows].map((row) => row.join(",") + "\r\n").join("");
  }
}

// An apostrophe keeps a spreadsheet from running the text as a formula, and `annotate` takes it away again.
function csvCell(text) {
  const inert = /^'*(\s*[=+@-]|[\t\r])/.test(text) ? `'${text}` : text;
  return `"${inert.replaceAll('"', '""')}"`;
}
