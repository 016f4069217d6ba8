// node compile_keyman.mjs MODEL.model.ts: compiles it, runs the result, and prints what it gives to Keyman.
import fs from "node:fs";
import path from "node:path";
import { runInNewContext } from "node:vm";
import { LexicalModelCompiler } from "@keymanapp/kmc-model";

const [compiler, messages] = [new LexicalModelCompiler(), []];
await compiler.init(
  { fs, path, loadFile: fs.readFileSync, reportMessage: (event) => messages.push(event.message) },
  {},
);
const result = await compiler.run(process.argv[2]);
const getEntries = (node) => node.entries ?? Object.values(node.children).flatMap(getEntries);
runInNewContext(new TextDecoder().decode(result.artifacts.js.data), {
  wordBreakers: {},
  LMLayerWorker: { loadModel: (model) => console.log(JSON.stringify({ ...model, messages })) },
  models: {
    TrieModel: class {
      constructor(trie, { punctuation }) {
        this.weights = Object.fromEntries(getEntries(trie.root).map(({ content, weight }) => [content, weight]));
        this.punctuation = punctuation;
      }
    },
  },
});
