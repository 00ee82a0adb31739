// All that the reader has picked lives in the address, with the section that they are in. So a bookmark, Back and a
// reload each bring back the same figures at the same place.

const state = {};
const pickerBar = document.getElementById("pickers");
const SETTLE_MS = 150; // browsers limit how often an address may change
const READING_LINE = 100; // pixels below the bar

function readAddress() {
  for (const key of Object.keys(state)) delete state[key];
  for (const [key, value] of new URLSearchParams(location.hash.slice(1))) {
    if (value) state[key] = value;
    else if (isSection(key)) state.section = key;
  }
}

/** The address with some changes. A change to undefined takes its key out. */
function addressWith(changes) {
  const pairs = Object.entries({ ...state, ...changes }).filter(([, value]) => known(value));
  return `#${new URLSearchParams(pairs)}`;
}

/** Change the address without drawing anything, and without a step for Back. */
function remember(changes) {
  history.replaceState(history.state, "", addressWith(changes));
  readAddress();
}

function addStep(changes) {
  rememberPlace();
  history.pushState(history.state, "", addressWith(changes));
  readAddress();
}

const allSections = () => [...document.querySelectorAll("main > section")];
const isSection = (name) => allSections().some((own) => own.id === name);
const belowBar = (part) => part.getBoundingClientRect().top - pickerBar.offsetHeight;

function currentSection() {
  const shown = allSections().filter((own) => !own.hidden);
  return shown.findLast((own) => belowBar(own) < READING_LINE) ?? shown[0];
}

function rememberPlace() {
  const home = currentSection();
  const section = home === allSections()[0] ? undefined : home.id;
  history.replaceState({ depth: section ? -belowBar(home) : scrollY }, "", addressWith({ section }));
  readAddress();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.dataset.section === home.id ? "true" : null;
    link.href = addressWith({ section: link.dataset.section });
  }
}

/** Scroll to a section, or so many pixels into it. */
function moveTo(name, depth = 0) {
  const home = allSections()
    .slice(1)
    .find((own) => own.id === name);
  scrollTo(0, depth + (home ? scrollY + belowBar(home) : 0));
  rememberPlace();
}

/** Run `change`, and keep what the reader is looking at where it is, though what lies above grows or shrinks. */
function inPlace(change) {
  const [home, used] = [currentSection(), document.activeElement];
  const inView = (part) => part && belowBar(part) < innerHeight && belowBar(part) + part.offsetHeight > 0;
  const anchors = [
    used.closest("figure, section > header"),
    ...(belowBar(home) < 0 ? home.querySelectorAll("figure") : []),
  ].filter(inView);
  const before = [...anchors, home].map((part) => [part, belowBar(part)]);
  const holder = used.parentElement?.closest("[id]");
  change();
  const [anchor, top] = before.find(([part]) => part.isConnected && part.offsetHeight) ?? [];
  if (anchor && home !== allSections()[0]) scrollBy(0, belowBar(anchor) - top);
  if (used.name) holder.querySelector(`[name="${CSS.escape(used.name)}"]`)?.focus({ preventScroll: true });
  rememberPlace();
}

/** Call `show` now, and whenever the address changes from outside the page. */
function followAddress(show) {
  const open = () => {
    readAddress();
    show();
    moveTo(state.section, history.state?.depth);
  };
  let timer;
  const rememberSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(rememberPlace, SETTLE_MS);
  };
  history.scrollRestoration = "manual";
  addEventListener("popstate", open);
  addEventListener("scroll", rememberSoon, { passive: true });
  open();
}
