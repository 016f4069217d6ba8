// A character-level language model, exported by hf_zslm. It runs in a browser and in Node.js, and sends nothing anywhere.

import { Completer } from "./completion.js";
import { getLogProbability, Network } from "./network.js";
import { normalizeLine, splitLines, Vocabulary } from "./text.js";

const MAX_CONTEXT_LENGTH = 1000; // characters of the present line that completion reads
const MAX_WORD_LENGTH = 64;

async function readFile(url, onBytes) {
  if (url.protocol === "file:") return (await import("node:fs/promises")).readFile(url);
  const response = await fetch(url);
  if (!response.ok) throw new Error(`could not load ${url}: HTTP ${response.status}`);
  const counter = new TransformStream({
    transform(chunk, controller) {
      onBytes(chunk.length);
      controller.enqueue(chunk);
    },
  });
  return new Response(response.body.pipeThrough(counter)).bytes();
}

class LanguageModel {
  #network;
  #vocabulary;
  #completer;
  #path = []; // the evaluated nodes of the last context, from the start of its line
  #queue = Promise.resolve();

  constructor(network, config) {
    this.#network = network;
    this.#vocabulary = new Vocabulary(config);
    this.#completer = new Completer(network, this.#vocabulary, config);
    this.#completer.addWords(this.#vocabulary.decode(network.memory.entries.map((entry) => entry.symbol))?.text ?? "");
  }

  /** The runtime takes one call at a time. */
  #enqueue(job) {
    const result = this.#queue.then(job);
    this.#queue = result.catch(() => {});
    return result;
  }

  /** The bits per character of `text`, a string or an array of lines. Each line is predicted by itself. */
  score(text) {
    return this.#enqueue(async () => {
      const lines = splitLines(text);
      if (!lines.length) throw new RangeError("there is no text to score");
      const characters = lines.reduce((total, line) => total + [...line].length + 1, 0);
      let bits = 0;
      while (lines.length) {
        let rows = lines
          .splice(0, 64)
          .map((line) => ({ node: this.#network.createRoot(), symbols: this.#vocabulary.encode(`${line}\n`) }));
        for (let time = 0; rows.length; rows = rows.filter((row) => time < row.symbols.length)) {
          await this.#network.evaluate(rows.map((row) => row.node));
          for (const row of rows) {
            bits -= getLogProbability(row.node, row.symbols[time]) / Math.LN2;
            row.node = row.node.getChild(row.symbols[time]);
          }
          time++;
        }
      }
      return { bits, characters, bpc: bits / characters };
    });
  }

  /** The unfinished word at the end of `prefix`, which a suggestion replaces. */
  getLastWord(prefix) {
    return this.#vocabulary.getLastWord(prefix.slice(-MAX_WORD_LENGTH));
  }

  /** At most `count` whole words for the end of `prefix`, as `{text, probability, attested}`, the likeliest first. */
  complete(prefix, count = 3) {
    return this.#enqueue(async () => {
      if (!Number.isInteger(count) || count < 1 || count > 100)
        throw new RangeError(`count must be from 1 to 100, not ${count}`);
      const whole = normalizeLine(prefix.slice(prefix.lastIndexOf("\n") + 1));
      // The start moves in large steps, so that the nodes of the last call stay valid.
      const line = whole.slice(Math.max(0, Math.floor(whole.length / MAX_CONTEXT_LENGTH) * MAX_CONTEXT_LENGTH - 100));
      const [word, path] = [this.getLastWord(line), [this.#path[0] ?? this.#network.createRoot()]];
      await this.#network.evaluate(path);
      for (const symbol of this.#vocabulary.encode(line.slice(0, line.length - word.length))) {
        const [parent, node] = [path.at(-1), path.at(-1).getChild(symbol)];
        parent.children = new Map([[symbol, node]]); // frees the searches of earlier words
        await this.#network.evaluate([node]);
        path.push(node);
      }
      this.#path = path;
      return this.#completer.complete(path.at(-1), word, count);
    });
  }

  /** Add `text`, a string or an array of lines, to the memory. It is kept only as long as this object. */
  learn(text) {
    return this.#enqueue(async () => {
      for (const line of splitLines(text)) {
        await this.#network.learn(this.#vocabulary.encode(`${line}\n`));
        this.#completer.addWords(line);
      }
      this.#path = [];
    });
  }
}

/**
 * Load the model in the directory `url`, by default this module's own.
 * `onProgress` is called with the share of the bytes that have arrived.
 */
export async function load(url = ".", { onProgress = () => {} } = {}) {
  const base = new URL(String(url).replace(/\/?$/, "/"), import.meta.url);
  const config = JSON.parse(new TextDecoder().decode(await readFile(new URL("model.json", base), () => {})));
  const total = Object.values(config.files).reduce((a, b) => a + b);
  let received = 0;
  const onBytes = (count) => {
    received += count;
    onProgress(Math.min(1, received / total));
  };
  const files = await Promise.all(
    Object.keys(config.files).map(async (name) => [name, await readFile(new URL(name, base), onBytes)]),
  );
  return new LanguageModel(await Network.create(config, Object.fromEntries(files)), config);
}
