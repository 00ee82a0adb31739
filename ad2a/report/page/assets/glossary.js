// A word of the glossary is underlined where a section first uses it, and pointing at it shows its meaning.

const MEANINGS = new Map(
  [...document.querySelectorAll("dt[data-key]")].map((entry) => [entry.dataset.key, entry.nextElementSibling]),
);
// Only the page's own prose is searched, and a word that is also one of the user's names is left alone.
const PROSE = "h3, th:not([colspan]), label, .facts, .lead, .flags, .note, .verdict, .cautions, section > header p";
const USERS_NAMES = new Set(
  RUN.groups
    .flatMap((own) => [...own.classes, ...(own.pooled ? [] : own.transfer.split(/ -> | \+ /))])
    .concat(Object.keys(RUN.variants))
    .map((name) => name.toLowerCase()),
);
const TERMS = [...document.querySelectorAll("dt[data-pattern]")]
  .filter((entry) => !USERS_NAMES.has(entry.textContent.toLowerCase()))
  .map(({ dataset }) => [dataset.key, new RegExp(`(?<![\\p{L}\\d])(?:${dataset.pattern})(?![\\p{L}\\d])`, "iu")]);

/** `text`, with the meaning of a glossary's entry if there is one. */
function explained(key, text) {
  if (!MEANINGS.has(key)) return text;
  const made = element("span", { className: "term" }, text);
  made.dataset.term = key;
  return made;
}

function markTerms(home) {
  const met = new Set([...home.querySelectorAll("[data-term]")].map((own) => own.dataset.term));
  const texts = document.createTreeWalker(home, NodeFilter.SHOW_TEXT);
  const found = [];
  while (texts.nextNode()) {
    const parent = texts.currentNode.parentElement;
    if (parent.closest(PROSE) && !parent.closest("select, .term")) found.push(texts.currentNode);
  }
  const mark = (text) => {
    const [key, pattern] = TERMS.find(([key, pattern]) => !met.has(key) && pattern.test(text.data)) ?? [];
    if (!key) return;
    met.add(key);
    const { index, 0: word } = pattern.exec(text.data);
    const parts = [text.data.slice(0, index), text.data.slice(index + word.length)].map((own) => new Text(own));
    text.replaceWith(parts[0], explained(key, word), parts[1]);
    parts.forEach(mark);
  };
  found.forEach(mark);
}

/** Text such as "α = 0.5, β = 0.1", with the meaning of each parameter. */
function explainedValues(text) {
  const parts = text.split(/(?<=, )/).flatMap((part) => {
    const [name, label] = Object.entries(RUN.parameters).find(([, own]) => part.startsWith(`${own} = `)) ?? [];
    return name ? [explained(`parameter:${name}`, label), part.slice(label.length)] : [part];
  });
  return element("span", {}, ...parts);
}

function explainFindings() {
  const home = document.getElementById("overview");
  for (const own of home.querySelectorAll(".values")) own.replaceChildren(explainedValues(own.textContent));
  [home, ...home.querySelectorAll("thead")].forEach(markTerms);
}

function showMeanings() {
  const tip = document.getElementById("meaning");
  addEventListener("scroll", () => (tip.hidden = true), { passive: true });
  addEventListener("pointerover", ({ target }) => {
    const meaning = MEANINGS.get(target.dataset?.term);
    tip.hidden = !meaning;
    if (!meaning) return;
    tip.replaceChildren(element("b", {}, meaning.previousElementSibling.textContent), " ", meaning.textContent);
    const { left, top, bottom } = target.getBoundingClientRect();
    tip.style.left = `${Math.max(8, Math.min(left, innerWidth - tip.offsetWidth - 24))}px`;
    tip.style.top = `${bottom + tip.offsetHeight + 12 < innerHeight ? bottom + 6 : top - tip.offsetHeight - 6}px`;
  });
}
