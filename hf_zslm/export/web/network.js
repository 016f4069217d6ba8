// Runs the ONNX graphs on nodes of a prefix tree.

import { createPosition, Memory } from "./memory.js";
import { env, InferenceSession, Tensor } from "./ort.js";

const MIN_PROBABILITY = 1e-20;
const MAX_BATCH_SIZE = 16;

/** A text within a line. `probabilities`, of the next symbol, is set once the network has evaluated it. */
export class Node {
  children = new Map();

  constructor(source, symbol) {
    this.source = source;
    this.symbol = symbol;
  }

  getChild(symbol) {
    if (!this.children.has(symbol)) this.children.set(symbol, new Node(this.state, symbol));
    return this.children.get(symbol);
  }
}

function stackRows(rows, shape) {
  const data = new Float32Array(rows.length * rows[0].length);
  for (const [index, row] of rows.entries()) data.set(row, index * row.length);
  return new Tensor(data, [rows.length, ...shape]);
}

function getRow({ data, dims }, index) {
  const size = data.length / dims[0];
  return data.slice(index * size, (index + 1) * size);
}

export class Network {
  #buffers = [];

  static async create(config, files) {
    env.wasm.numThreads = 1; // threads would need headers that a plain static server does not send
    env.wasm.wasmBinary = files["ort.wasm"];
    const network = Object.assign(new Network(), { config, memory: new Memory(config) });
    for (const name of ["encoder", "decoder", "gate"]) {
      if (files[`${name}.onnx`]) network[name] = await InferenceSession.create(files[`${name}.onnx`]);
    }
    const zeros = (count) => new Float32Array(2 * config.hidden_size * count);
    network.initial = { encoder: zeros(1), decoder: zeros(config.decoder_lstm_count) };
    const { latent } = await network.encode([network.initial], [0]);
    network.rootPosition = { symbol: 0, key: "start", latent: latent.data };
    const inflated = new Blob([files["memory.bin"]]).stream().pipeThrough(new DecompressionStream("gzip"));
    network.#loadMemory(await new Response(inflated).arrayBuffer());
    return network;
  }

  #loadMemory(buffer) {
    const { memory_size: count, latent_size: size, latent_step: step, traits } = this.config;
    const latents = Float32Array.from(new Int8Array(buffer, 2 * count)).map((value) => value * step);
    const first = count - latents.length / size;
    let parent = this.rootPosition;
    for (const [index, symbol] of new Int16Array(buffer, 0, count).entries()) {
      const latent = index < first ? [] : latents.subarray((index - first) * size, (index - first + 1) * size);
      const position = createPosition(traits, this.rootPosition, parent, symbol, latent);
      this.memory.add(position);
      parent = symbol ? position : this.rootPosition;
    }
  }

  /** The start of a line. */
  createRoot() {
    return new Node(this.initial, 0);
  }

  encode(states, symbols) {
    const rows = states.map((state) => state.encoder);
    const state = stackRows(rows, [1, 2, this.config.hidden_size]);
    return this.encoder.run({ symbols: new Tensor(Int32Array.from(symbols), [symbols.length]), state });
  }

  /** Append a line, whose last symbol is the newline, to the memory. */
  async learn(symbols) {
    let [state, parent] = [this.initial, null];
    for (const symbol of [0, ...symbols]) {
      const { latent, next_state } = await this.encode([state], [symbol]);
      state = { encoder: next_state.data };
      parent = this.#createPosition(parent, symbol, latent.data);
      if (parent.parent) this.memory.add(parent);
    }
  }

  #createPosition(parent, symbol, latent) {
    return parent ? createPosition(this.config.traits, this.rootPosition, parent, symbol, latent) : this.rootPosition;
  }

  #gatherEntries(positions) {
    const [size, lists, feeds] = [this.config.latent_size, positions.map((p) => this.memory.findEntries(p)), {}];
    for (const order of this.config.attention_orders.keys()) {
      const width = Math.max(2, ...lists.map((byOrder) => byOrder[order].length));
      const [shape, count] = [[positions.length, width], positions.length * width];
      // Padding is masked, so what an earlier step left in the buffer does no harm.
      if (!(this.#buffers[order]?.length >= 2 * size * count))
        this.#buffers[order] = new Float32Array(2 * size * count);
      const [values, symbols, distances] = [this.#buffers[order], new Int32Array(count), new Float32Array(count)];
      for (const [row, byOrder] of lists.entries()) {
        for (const [rank, entry] of byOrder[order].entries()) {
          const index = row * width + rank;
          values.set(entry.parent.latent, 2 * index * size);
          values.set(entry.latent, (2 * index + 1) * size);
          symbols[index] = entry.symbol;
          distances[index] = rank + 1;
        }
      }
      feeds[`values_${order}`] = new Tensor(values.subarray(0, 2 * size * count), [...shape, 2 * size]);
      feeds[`symbols_${order}`] = new Tensor(symbols, shape);
      feeds[`distances_${order}`] = new Tensor(distances, shape);
    }
    return feeds;
  }

  async #applyGate(probabilities, position) {
    const size = this.memory.entries.length;
    const counts = this.gate && size >= this.config.ngram_min_size ? this.memory.countNgrams(position) : new Map();
    if (!counts.size) return probabilities;
    const symbols = [...counts.keys()];
    const { updated, normalizer } = await this.gate.run({
      probabilities: new Tensor(
        Float32Array.from(symbols, (symbol) => probabilities[symbol]),
        [symbols.length],
      ),
      counts: stackRows([...counts.values()], [this.config.ngram_orders.length]),
      log_size: new Tensor(Float32Array.of(Math.log(size)), [1]),
    });
    for (const [index, symbol] of symbols.entries()) probabilities[symbol] = updated.data[index];
    const [total] = normalizer.data;
    return probabilities.map((value) => value / total);
  }

  /** Compute the distribution after each of `nodes` that has none yet. */
  async evaluate(nodes) {
    const pending = [...new Set(nodes)].filter((node) => !node.state);
    while (pending.length) {
      const batch = pending.splice(0, MAX_BATCH_SIZE);
      const sources = batch.map((node) => node.source);
      const encoded = await this.encode(
        sources,
        batch.map((node) => node.symbol),
      );
      const positions = batch.map((node, row) =>
        this.#createPosition(node.source.position, node.symbol, getRow(encoded.latent, row)),
      );
      const state = stackRows(
        sources.map((source) => source.decoder),
        [this.config.decoder_lstm_count, 2, this.config.hidden_size],
      );
      const decoded = await this.decoder.run({ hidden: encoded.hidden, state, ...this.#gatherEntries(positions) });
      for (const [row, node] of batch.entries()) {
        node.probabilities = await this.#applyGate(getRow(decoded.probabilities, row), positions[row]);
        node.state = {
          encoder: getRow(encoded.next_state, row),
          decoder: getRow(decoded.next_state, row),
          position: positions[row],
        };
      }
    }
  }
}

export function getLogProbability(node, symbol) {
  return Math.log(node.probabilities[symbol] + MIN_PROBABILITY);
}
