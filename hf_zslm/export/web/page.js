import { load } from "./zslm.js";

const [text, suggestions, status, progress] = ["text", "suggestions", "status", "progress"].map((id) =>
  document.getElementById(id),
);
const getPrefix = () => text.value.slice(0, text.selectionStart);

function connect(model) {
  let [isBusy, shownPrefix] = [false, null];

  function accept(word) {
    const end = text.selectionStart;
    // Leaving the field ends an input method's composition, which would otherwise overwrite the word.
    text.blur();
    text.focus();
    const hasSpace = text.value[text.selectionEnd] === " ";
    text.setSelectionRange(end - model.getLastWord(getPrefix()).length, text.selectionEnd + hasSpace);
    document.execCommand("insertText", false, `${word} `); // unlike setRangeText, this can be undone
  }

  function createButton(suggestion, index) {
    const button = Object.assign(document.createElement("button"), {
      textContent: suggestion.text,
      dir: "auto",
      lang: "",
    });
    button.classList.toggle("unattested", !suggestion.attested);
    button.setAttribute("aria-keyshortcuts", `Alt+${index + 1}`);
    button.addEventListener("pointerdown", (event) => event.preventDefault()); // keeps a phone's keyboard open
    button.addEventListener("click", () => accept(suggestion.text));
    return button;
  }

  async function update() {
    if (isBusy) return;
    isBusy = true;
    try {
      while (shownPrefix !== getPrefix()) {
        const prefix = getPrefix();
        suggestions.replaceChildren(...(await model.complete(prefix, 3)).map(createButton));
        suggestions.dir = getComputedStyle(text).direction;
        shownPrefix = suggestions.dataset.prefix = prefix;
      }
    } finally {
      isBusy = false;
    }
  }

  text.addEventListener("input", (event) => {
    if (event.inputType === "insertLineBreak") model.learn([getPrefix().split("\n").at(-2) ?? ""]);
    update();
  });
  text.addEventListener("selectionchange", update);
  document.addEventListener("keydown", (event) => {
    // With Ctrl it is AltGr, and on a Mac an Option key that types a letter must still do so.
    const isShortcut = event.altKey && !event.ctrlKey && !event.isComposing && !/^\p{L}$/u.test(event.key);
    const button = isShortcut && suggestions.children[Number(event.code.match(/^Digit(\d)$/)?.[1]) - 1];
    if (!button) return;
    event.preventDefault();
    button.click();
  });
  return update();
}

try {
  status.textContent = "Loading the model…";
  await connect(await load(".", { onProgress: (share) => progress.setAttribute("value", share) }));
  status.textContent = "Ready. What you type stays on this device.";
  text.focus();
} catch (error) {
  status.textContent = `The model could not be loaded: ${error.message}`;
} finally {
  progress.hidden = true;
}
