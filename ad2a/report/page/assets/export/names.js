// A figure's file name. It holds only letters, digits, "+", "-" and "_", whatever the run's own names hold.

const [MOST_BYTES, MOST_BYTES_OF_A_PART] = [200, 64];

const slug = (text) =>
  String(text)
    .normalize("NFKC")
    .replace(/ (->|→) /g, " to ")
    .replace(/\s*\+\s*/g, "+")
    .replace(/[^\p{L}\p{N}+]+/gu, "-")
    .replace(/^-|-$/g, "");

function cut(text, bytes) {
  const { read } = new TextEncoder().encodeInto(text, new Uint8Array(bytes));
  return text.slice(0, read);
}

/** Whether two different names would be one file's, where a file system ignores case. */
const clash = (names) => distinct(names.map((name) => slug(name).toUpperCase())).length < distinct(names).length;

const namesClash = () =>
  [
    ...["task", "transfer"].map((key) => column(RUN.groups, key)),
    RUN.groups.map((group) => JSON.stringify([group.task, group.transfer])),
    ...RUN.groups.map((group) => group.classes),
    ...[RUN.variants, RUN.parameters].map(Object.keys),
  ].some(clash);

const identityOf = (figure) =>
  JSON.stringify([figure.spec.id, settingOf(figure), figure.about.map(({ key, value }) => [key, value])]);

/** FNV-1a, as eight hexadecimal digits. */
function checksum(text) {
  const mix = (sum, byte) => Math.imul(sum ^ byte, 0x01000193) >>> 0;
  return new TextEncoder().encode(text).reduce(mix, 0x811c9dc5).toString(16).padStart(8, "0");
}

/** Without a suffix. Where it had to be cut, or could be another figure's too, it ends in a checksum. */
function fileNameOf(figure) {
  const picked = figure.about.map(({ key, value }) =>
    ["variant", "metric"].includes(key) ? value : `${key} ${key === "fold" && value === String(ALL_FOLDS) ? "all" : value}`,
  );
  const parts = [figure.spec.id, ...settingOf(figure), ...picked].map(slug);
  const name = cut(parts.map((part) => cut(part, MOST_BYTES_OF_A_PART)).join("_"), MOST_BYTES);
  const isSure = name === parts.join("_") && !namesClash() && !figure.about.some((own) => own.clashes);
  return isSure ? name : `${name}_${checksum(identityOf(figure))}`;
}
