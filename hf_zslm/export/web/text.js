// Symbols, lines and words, as the Python package defines them.

const encoder = new TextEncoder();
const WORD_CHARACTER = /(?!\u200b)[\p{L}\p{M}\p{N}\p{Sk}\p{Cf}'’‘‐\u202f-]/u;

export const isLetter = (character) => /[\p{L}\p{M}]/u.test(character);

/** Whether a character has a combining class: only then does normalization reorder it beside some other mark. */
const isDiacritic = (c) => `a\u0345${c}`.normalize("NFD")[1] !== "\u0345" || c === "\u0345";

export function splitClusters(text) {
  const clusters = [];
  for (const character of text.normalize("NFD")) {
    if (clusters.length && isDiacritic(character)) clusters[clusters.length - 1] += character;
    else clusters.push(character);
  }
  return clusters;
}

/** One space for each run of white space, no leading one, no soft hyphens, and NFC. */
export function normalizeLine(line) {
  const spaces = /(?:[^\S\u202f\ufeff]|\u202f(?![\u1800-\u18af]))+/g;
  return line.replaceAll("\xad", "").replace(spaces, " ").replace(/^ /, "").normalize("NFC");
}

export function splitLines(text) {
  const lines = typeof text === "string" ? text.split(/\r\n|[\n\r\v\x85\u2028\u2029]/) : [...text];
  return lines.map((line) => normalizeLine(line).replace(/ $/, "")).filter(Boolean);
}

export class Vocabulary {
  constructor(config) {
    this.ids = new Map(config.symbols.map((symbol, id) => [symbol, id]));
    this.bytes = config.symbols.map((symbol) =>
      /^<0x..>$/.test(symbol) ? [Number(symbol.slice(1, 5))] : [...encoder.encode(symbol)],
    );
    this.internalSigns = new Set(config.internal_signs);
  }

  encode(text) {
    const getByteId = (byte) => this.ids.get(`<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`);
    return [...text.normalize("NFD")].flatMap((c) => this.ids.get(c) ?? Array.from(encoder.encode(c), getByteId));
  }

  /** The whole characters that `symbols` spell, and whether they end inside one. Null if they are not UTF-8. */
  decode(symbols) {
    const bytes = Uint8Array.from(symbols.flatMap((symbol) => this.bytes[symbol]));
    try {
      const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: true });
      return { text, isPartial: encoder.encode(text).length < bytes.length };
    } catch {
      return null;
    }
  }

  isInWords(character) {
    return WORD_CHARACTER.test(character) || this.internalSigns.has(character);
  }

  splitWords(text) {
    return Array.from(text, (c) => (this.isInWords(c) ? c : " "))
      .join("")
      .split(" ")
      .filter(Boolean);
  }

  /** The unfinished word at the end of `text`. */
  getLastWord(text) {
    const characters = [...text];
    return characters.slice(characters.findLastIndex((c) => !this.isInWords(c)) + 1).join("");
  }
}
