// node run_module.mjs SITE < {"lines": [...], "prefixes": [...], "learned": [...]}
import { json } from "node:stream/consumers";
import { pathToFileURL } from "node:url";

const { load } = await import(pathToFileURL(`${process.argv[2]}/zslm.js`));
const [{ lines, prefixes, learned = [] }, model] = [await json(process.stdin), await load()];
await model.learn(learned);
const suggestions = await Promise.all(prefixes.map((prefix) => model.complete(prefix, 3)));
console.log(JSON.stringify({ ...(await model.score(lines)), suggestions }));
