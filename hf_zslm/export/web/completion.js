// Word completion: the search of hf_zslm/tasks/completion.py, whose constants are in model.json.

import { getLogProbability } from "./network.js";
import { isLetter, splitClusters } from "./text.js";

const addLogs = (a, b) => Math.max(a, b) + Math.log1p(Math.exp(-Math.abs(a - b)));
const isAllCapitals = (text) => /\p{Lu}.*\p{Lu}/u.test(text) && !/\p{Ll}/u.test(text);
const swapCase = (text) => (text === text.toLowerCase() ? text.toUpperCase() : text.toLowerCase()).normalize("NFD");

/** Append each hypothesis's `pending` symbols, and keep the best `width`. */
async function advanceBeam(network, candidates, width, margin, minScore = -Infinity) {
  let [hypotheses, floor] = [candidates, minScore];
  for (;;) {
    const merged = new Map();
    for (let { score, node, pending, symbols, flags } of hypotheses) {
      for (; pending.length && node.state && score > floor; pending = pending.slice(1)) {
        score += getLogProbability(node, pending[0]);
        node = node.getChild(pending[0]);
      }
      if (score <= floor) continue;
      const key = `${symbols}/${flags}`;
      if (merged.has(key)) score = addLogs(score, merged.get(key).score);
      merged.set(key, { score, node, pending, symbols, flags });
    }
    const ranked = [...merged.values()].sort((a, b) => b.score - a.score);
    let complete = ranked.filter((each) => !each.pending.length).slice(0, width);
    if (complete.length) floor = Math.max(floor, complete[0].score - margin);
    complete = complete.filter((each) => each.score > floor);
    const bound = complete.length === width ? complete.at(-1).score : floor;
    const waiting = ranked.filter((each) => each.pending.length && each.score > bound);
    if (!waiting.length) return complete;
    const nodes = [...new Set(waiting.map((each) => each.node))].slice(0, 2 * width);
    hypotheses = [...complete, ...waiting.filter((each) => nodes.includes(each.node))];
    await network.evaluate(hypotheses.map((each) => each.node));
  }
}

export class Completer {
  words = new Set();

  constructor(network, vocabulary, config) {
    Object.assign(this, { network, vocabulary, constants: config.completion });
    const signs = config.internal_signs.map((sign) => vocabulary.encode(sign)[0]);
    this.wordSymbols = [...new Set([...config.word_symbols, ...signs])];
    this.endSymbols = [...new Set(config.symbols.keys()).difference(new Set(this.wordSymbols))];
    this.clusters = config.clusters.map((cluster) => [...cluster.normalize("NFD")]);
    this.letters = [...new Set(config.clusters.slice(0, 100).flatMap(splitClusters))];
  }

  addWords(text) {
    for (const word of this.vocabulary.splitWords(text.normalize("NFC"))) this.words.add(word.toLowerCase());
  }

  /** What a typed key may stand for: the text, its log probability, and whether it has further marks. */
  *#iterateReadings(key, isLast, caseCost) {
    for (const [cased, cost] of new Map([
      [swapCase(key), caseCost],
      [key, 0],
    ])) {
      yield [cased, cost, false];
      const [base, ...marks] = cased;
      const forms = this.clusters
        .filter(([own, ...more]) => own.toLowerCase() === base.toLowerCase() && more.length > marks.length)
        .filter((cluster) => marks.every((mark) => cluster.includes(mark)))
        .map((cluster) => base + cluster.slice(1).join(""));
      for (const form of new Set(forms)) {
        if (splitClusters(form).length === 1 && !(isLast && form.startsWith(cased))) yield [form, cost, true];
      }
    }
  }

  async #matchPrefix(root, typed) {
    const { MARKS_OMITTED, WRONG_CASE, WRONG_KEY, PREFIX_WIDTH, PREFIX_MARGIN } = this.constants;
    const keys = splitClusters(typed.replace(/[\u3131-\u318e]/g, (jamo) => jamo.normalize("NFKD")));
    const errorCost = Math.log(WRONG_KEY / Math.max(this.letters.length, 20));
    const wrongKeys = this.letters.map((letter) => [letter, this.vocabulary.encode(letter)]);
    let beam = [{ score: 0, node: root, symbols: [], flags: [false, false] }];
    for (const [index, key] of keys.entries()) {
      await this.network.evaluate(beam.map((each) => each.node));
      const caseCost = isAllCapitals(typed) ? 0 : Math.log(WRONG_CASE);
      const [readings, extended] = [[...this.#iterateReadings(key, index === keys.length - 1, caseCost)], []];
      for (const {
        score,
        node,
        symbols,
        flags: [isUnmarked, hasError],
      } of beam) {
        const add = (cost, pending, flags) =>
          extended.push({ score: score + cost, node, pending, symbols: [...symbols, ...pending], flags });
        for (const [text, cost, addsMarks] of readings) {
          const marksCost = addsMarks && !isUnmarked ? Math.log(MARKS_OMITTED) : 0;
          add(cost + marksCost, this.vocabulary.encode(text), [isUnmarked || addsMarks, hasError]);
        }
        if (hasError || !isLetter([...key][0])) continue;
        for (const [text, pending] of wrongKeys) if (text !== key) add(errorCost, pending, [isUnmarked, true]);
        if (index) add(errorCost, [], [isUnmarked, true]);
      }
      beam = await advanceBeam(this.network, extended, PREFIX_WIDTH, PREFIX_MARGIN);
      const isExact = (each) => !each.flags[1];
      if (!beam.some(isExact))
        beam.push(...(await advanceBeam(this.network, extended.filter(isExact), 1, PREFIX_MARGIN)));
    }
    const total = beam.map((each) => each.score).reduce(addLogs);
    return beam.map((each) => ({ ...each, score: each.score - total, flags: null }));
  }

  /** The final text of a word that is typed as `typed`, or null if it is no suggestion. */
  #finishWord(spelled, typed) {
    let text = spelled.normalize("NFC");
    const isWellformed = !/[\u1100-\u11ff]/.test(text) && [...text].every((c) => this.vocabulary.isInWords(c));
    if (!(isWellformed || this.words.has(text.toLowerCase())) || !(typed || isLetter(text))) return null;
    if (isAllCapitals(typed)) text = text.toUpperCase();
    else if (/^\p{Lu}/u.test(typed)) text = text.replace(/^./u, (first) => first.toUpperCase());
    return text.normalize("NFC");
  }

  /** Words that are typed as `typed`, after the evaluated node `root`. */
  async complete(root, typed, count) {
    const { MAX_RUN_SHARE, MAX_WORD_LENGTH, MIN_PROBABILITY, MIN_RATIO, MIN_START_PROBABILITY } = this.constants;
    const sum = (node, symbols) => symbols.reduce((total, symbol) => total + node.probabilities[symbol], 0);
    if (!typed && sum(root, this.wordSymbols) < MIN_START_PROBABILITY) return [];
    const [found, width] = [new Map(), count + 2];
    const rank = () => [...found].sort((a, b) => b[1] - a[1]).slice(0, count);
    const record = (spelled, probability) => {
      const text = this.#finishWord(spelled, typed);
      if (text) found.set(text, (found.get(text) ?? 0) + probability);
    };
    const getThreshold = () => {
      const best = rank();
      return Math.max(best[count - 1]?.[1] ?? 0, Math.min(MIN_PROBABILITY, MIN_RATIO * (best[0]?.[1] ?? 0)), 1e-30);
    };
    let beam = await this.#matchPrefix(root, typed);
    for (let length = 0; length < MAX_WORD_LENGTH && beam.length; length++) {
      await this.network.evaluate(beam.map((each) => each.node));
      const extended = [];
      for (const { score, node, symbols } of beam) {
        const [{ text, isPartial }, scale, values] = [
          this.vocabulary.decode(symbols),
          Math.exp(score),
          node.probabilities,
        ];
        if (text && !isPartial) record(text, scale * sum(node, this.endSymbols));
        const threshold = getThreshold() / scale;
        const likely = this.wordSymbols.filter((symbol) => values[symbol] > threshold);
        for (const symbol of likely.sort((a, b) => values[b] - values[a]).slice(0, width)) {
          const longer = this.vocabulary.decode([...symbols, symbol]);
          if (text && isPartial && longer?.isPartial === false && !this.vocabulary.isInWords([...longer.text].at(-1))) {
            record(text, scale * values[symbol]);
          } else if (longer) {
            extended.push({ score, node, pending: [symbol], symbols: [...symbols, symbol] });
          }
        }
      }
      beam = await advanceBeam(this.network, extended, width, Infinity, Math.log(getThreshold() / MAX_RUN_SHARE));
    }
    return rank()
      .filter(([, probability]) => probability >= getThreshold())
      .map(([text, probability]) => ({ text, probability, attested: this.words.has(text.toLowerCase()) }));
  }
}
