// node drive_page.mjs CHROMIUM URL < {"text": "...", "screenshot": "path", "width": 390}
import { json } from "node:stream/consumers";
import { chromium } from "playwright-core";

const [executablePath, url] = process.argv.slice(2);
const { text, screenshot, width = 390, colorScheme } = await json(process.stdin);
const browser = await chromium.launch({ executablePath });
const page = await browser.newPage({ viewport: { width, height: 480 }, colorScheme });
const result = { errors: [], requests: [] };
page.on("pageerror", (error) => result.errors.push(error.message));
page.on("console", (message) => message.type() === "error" && result.errors.push(message.text()));
page.on("request", (request) => result.requests.push(request.url()));
await page.goto(url);
await page.locator("#progress").waitFor({ state: "hidden", timeout: 120_000 });
const [field, buttons] = [page.locator("#text"), page.locator("#suggestions button")];
const waitForSuggestions = () =>
  page.waitForFunction(() => {
    const { value, selectionStart } = document.getElementById("text");
    return document.getElementById("suggestions").dataset.prefix === value.slice(0, selectionStart);
  });
await page.evaluate(() => {
  globalThis.times = [];
  let start;
  document.addEventListener("beforeinput", () => (start = performance.now()));
  const observer = new MutationObserver(() => globalThis.times.push(performance.now() - start));
  observer.observe(document.getElementById("suggestions"), { attributeFilter: ["data-prefix"] });
});
const requestCount = result.requests.length;
for (const character of text) {
  await page.keyboard.type(character);
  await waitForSuggestions();
}
result.times = await page.evaluate(() => globalThis.times);
result.offered = await buttons.allTextContents();
result.direction = await field.evaluate((element) => getComputedStyle(element).direction);
result.overflows = await page.evaluate(() => document.documentElement.scrollWidth > innerWidth);
if (screenshot) await page.screenshot({ path: screenshot });
await buttons.first().click();
await waitForSuggestions();
result.afterClick = await field.inputValue();

// An input method composes a letter, and a suggestion is taken with the keyboard once it is committed.
const session = await page.context().newCDPSession(page);
const [letter] = result.offered[0];
await session.send("Input.imeSetComposition", { text: letter, selectionStart: 1, selectionEnd: 1 });
await waitForSuggestions();
result.composed = await buttons.first().textContent();
await buttons.first().click();
await waitForSuggestions();
result.next = await buttons.nth(1).textContent();
await page.keyboard.press("Alt+2");
result.final = await field.inputValue();
result.laterRequests = result.requests.length - requestCount;
await browser.close();
console.log(JSON.stringify(result));
