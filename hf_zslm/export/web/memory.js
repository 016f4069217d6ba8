// The learned text, and the entries of it that a position attends to.

/**
 * A position in a line. `key` is its case-folded character so far, `previous` is where the character before that ends,
 * and `latent` is the encoder's vector. With its `parent`, a position is one memory entry.
 */
export function createPosition(traits, root, parent, symbol, latent) {
  const [folded, continues] = traits[symbol];
  const extendsCharacter = continues && parent !== root;
  const key = extendsCharacter ? `${parent.key},${folded}` : folded;
  return { symbol, key, previous: extendsCharacter ? parent.previous : parent, parent, latent };
}

/** How many characters agree before two positions, up to `limit`. Lines that agree from their start always match. */
function measureMatch(first, second, limit) {
  let length = 0;
  for (let [a, b] = [first, second]; length < limit && a.key === b.key; length++) {
    if (!a.parent) return limit;
    a = a.previous;
    b = b.previous;
  }
  return length;
}

export class Memory {
  entries = [];
  #byContext = new Map();

  constructor(config) {
    this.config = config;
  }

  add(position) {
    position.index = this.entries.push(position) - 1;
    const { key } = position.parent;
    if (!this.#byContext.has(key)) this.#byContext.set(key, []);
    this.#byContext.get(key).push(position);
  }

  /** For each attention order, the entries whose context ends as `position`'s does, the most recent first. */
  findEntries(position) {
    const { attention_orders: orders, attention_window: window, memory_capacity: capacity } = this.config;
    const lists = orders.map(() => []);
    const [limit, first] = [Math.max(...orders), Math.max(0, this.entries.length - capacity)];
    const visit = (entry, minOrder) => {
      const length = measureMatch(entry.parent, position, limit);
      for (let i = 0; i < orders.length; i++) {
        if (orders[i] >= minOrder && orders[i] <= length && lists[i].length < window) lists[i].push(entry);
      }
    };
    for (let entry = position; entry.parent; entry = entry.parent) visit(entry, 0);
    const candidates = this.#byContext.get(position.key) ?? [];
    for (let i = candidates.length - 1; i >= 0 && candidates[i].index >= first; i--) visit(candidates[i], 1);
    for (const list of lists.filter((_, index) => orders[index] === 0)) {
      for (let i = this.entries.length - 1; i >= first && list.length < window; i--) list.push(this.entries[i]);
    }
    return lists;
  }

  /** For each symbol that has followed a context of `position`, its count at each n-gram order. */
  countNgrams(position) {
    const orders = this.config.ngram_orders;
    const [limit, counts] = [Math.max(...orders), new Map()];
    for (const { parent, symbol } of this.#byContext.get(position.key) ?? []) {
      const length = measureMatch(parent, position, limit);
      if (!counts.has(symbol)) counts.set(symbol, new Array(orders.length).fill(0));
      const row = counts.get(symbol);
      for (let i = 0; i < orders.length; i++) if (orders[i] <= length) row[i]++;
    }
    return counts;
  }
}
