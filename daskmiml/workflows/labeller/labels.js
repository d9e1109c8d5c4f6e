// Which labels to offer for a bag, and in what order.

const DIGIT_KEYS = 9;

class Labels {
  constructor(sheet, progress) {
    this.descriptions = new Map(sheet.labels);
    this.progress = progress;
  }

  get all() {
    return [...this.descriptions.keys(), ...this.progress.state.added];
  }

  // A few labels keep one order, so that each keeps its key. Of many, those that matter for this bag come first.
  forBag(bag) {
    if (this.all.length <= DIGIT_KEYS) return this.all;
    const likeliest = bag.likeliest.map(([name]) => name);
    const own = [bag.given, bag.proposal, likeliest, this.progress.labelsOf(bag)].flatMap((names) => names ?? []);
    const used = Object.values(this.progress.state.answers).flatMap((answer) => answer.labels);
    return [...new Set([...own, ...used.reverse(), ...this.all])];
  }

  // Those that have every word of the query, the closest first.
  matching(query) {
    const wanted = folded(query);
    const words = wanted.split(" ");
    const has = (text) => words.every((word) => folded(text).includes(word));
    const found = this.all.filter((name) => has(`${name} ${this.descriptions.get(name) ?? ""}`));
    const closest = [
      found.filter((name) => name === query),
      found.filter((name) => folded(name) === wanted),
      found.filter((name) => folded(name).startsWith(wanted)),
      found.filter(has),
    ];
    return [...new Set([...closest.flat(), ...found])];
  }

  // As for `annotate`, a name that differs only in its capitals is no new label.
  has(name) {
    return this.all.some((known) => tidy(known).toLowerCase() === name.toLowerCase());
  }

  add(name) {
    this.progress.update({ added: [...this.progress.state.added, name] });
  }
}

function tidy(text) {
  return text.normalize("NFC").trim().replace(/\s+/g, " ");
}

// Without capitals and accents.
function folded(text) {
  return tidy(text).toLowerCase().normalize("NFD").replace(/[\u0300-\u036f]/g, "");
}
