// A figure as it leaves the page: at a journal's column width, under a heading that says what it is of.

const COLUMN_MM = 89;
const MM_PER_PIXEL = (0.6 * 25.4) / 72; // which prints the figures' text at 6 to 8 points, at any width
const PNG_DOTS_PER_MM = 600 / 25.4;
const PRINT_FONT = "Arial, Helvetica, sans-serif";

function svgElement(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** XML has no way to write most control characters. */
const printable = (text) => text.replace(/[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]/g, "\ufffd");

async function loaded(source) {
  const image = Object.assign(new Image(), { src: source });
  await image.decode();
  return image;
}

function painted(image, width, height) {
  const context = element("canvas", { width, height }).getContext("2d", { willReadFrequently: true });
  context.drawImage(image, 0, 0, width, height);
  return context;
}

/** Plotly paints a heat map into a bitmap. This gives the same cells as rectangles, with one path for each colour. */
async function traced(bitmap) {
  const image = await loaded(bitmap.getAttribute("xlink:href"));
  const { width, height } = image;
  const pixels = new Uint32Array(painted(image, width, height).getImageData(0, 0, width, height).data.buffer);
  const [left, top, across, down] = ["x", "y", "width", "height"].map((name) => Number(bitmap.getAttribute(name)));
  const [dx, dy] = [across / width, down / height];
  const number = (value) => Number(value.toFixed(2));
  const rowAt = (y) => pixels.subarray(y * width, (y + 1) * width);
  const paths = new Map();
  for (let y = 0, below = 1; y < height; y = below++) {
    const row = rowAt(y);
    while (below < height && rowAt(below).every((pixel, x) => pixel === row[x])) below++;
    for (let x = 0, right = 1; x < width; x = right++) {
      while (right < width && row[right] === row[x]) right++;
      const [wide, high] = [number((right - x) * dx), number((below - y) * dy)];
      const box = `M${number(left + x * dx)} ${number(top + y * dy)}h${wide}v${high}h${-wide}z`;
      paths.set(row[x], (paths.get(row[x]) ?? "") + box);
    }
  }
  return [...paths].flatMap(([pixel, d]) => {
    const [red, green, blue, alpha] = new Uint8Array(Uint32Array.of(pixel).buffer);
    const fill = `rgb(${red},${green},${blue})`;
    // A thin edge hides the seams that viewers leave between rectangles.
    const look = alpha === 255 ? { stroke: fill, "stroke-width": 0.4 } : { "fill-opacity": number(alpha / 255) };
    return alpha ? [svgElement("path", { d, fill, ...look })] : [];
  });
}

async function plotSvg(spec, width, height) {
  const text = JSON.stringify(withoutWebGL(spec.plot), (_, value) => (typeof value === "string" ? printable(value) : value));
  const { traces, layout: own } = JSON.parse(text);
  const data = traces.map((trace) => (trace.zsmooth ? { ...trace, zsmooth: false } : trace));
  const layout = styled(own);
  layout.font.family = PRINT_FONT;
  layout.margin.autoexpand = true; // a legend may need more lines than it has on the page
  const options = { format: "svg", width, height, imageDataOnly: true };
  const drawn = await Plotly.toImage({ data, layout }, options);
  const svg = new DOMParser().parseFromString(drawn, "image/svg+xml").documentElement;
  for (const bitmap of svg.querySelectorAll(".heatmaplayer image")) bitmap.replaceWith(...(await traced(bitmap)));
  return svg;
}

/** Lines of at most `width` pixels. A word that is wider is broken. */
function wrapped(text, font, width) {
  const ruler = Object.assign(element("canvas").getContext("2d"), { font });
  const fits = (line) => ruler.measureText(line.trimEnd()).width <= width;
  const found = [""];
  for (const piece of text.split(/(?<=\s)/).flatMap((word) => (fits(word) ? [word] : [...word]))) {
    if (fits(found.at(-1) + piece)) found[found.length - 1] += piece;
    else found.push(piece);
  }
  return found;
}

/** How far text sticks out of a plot on the left and on the right, in pixels. */
function overhang(plot, width) {
  const holder = element("div", { style: "position: fixed; left: 0; top: 0; visibility: hidden" }, plot);
  document.body.append(holder);
  const boxes = [...plot.querySelectorAll("text")].map((own) => own.getBoundingClientRect()).filter((box) => box.width);
  holder.remove();
  return [-extent(column(boxes, "left"))[0], extent(column(boxes, "right"))[1] - width].map((own) => (own > 0 ? own + 4 : 0));
}

/** {svg, width, height}, with the size in millimetres. */
async function svgOf(figure, millimetres = COLUMN_MM) {
  const { spec } = figure;
  const width = Math.round(millimetres / MM_PER_PIXEL);
  const plotHeight = Math.round(spec.heightAt?.(width) ?? spec.height);
  const paragraphs = [
    [spec.title, "bold", 13, INK],
    [subtitleOf(figure), "normal", 10.5, SOFT],
    [spec.warning, "normal", 10.5, "#7a4d00"],
  ].filter(([text]) => text);
  let y = 2;
  const heading = paragraphs.flatMap(([text, weight, size, fill]) =>
    wrapped(printable(text), `${weight} ${size}px ${PRINT_FONT}`, width - 12).map((line) => {
      y += 1.3 * size;
      const look = { fill, "font-family": PRINT_FONT, "font-size": size, "font-weight": weight };
      return svgElement("text", { x: 6, y: y.toFixed(1), ...look }, line);
    }),
  );
  const top = Math.ceil(y) + 8;
  const plot = await plotSvg(spec, width, plotHeight);
  // Long names can make a plot wider than was asked. It is then shrunk, so that nothing is cut off.
  const [left, right] = overhang(plot, width);
  const scale = width / (left + width + right);
  const bottom = top + Math.ceil(scale * plotHeight);
  const height = Number(((bottom * millimetres) / width).toFixed(2));
  const svg = svgElement(
    "svg",
    { width: `${millimetres}mm`, height: `${height}mm`, viewBox: `0 0 ${width} ${bottom}` },
    svgElement("rect", { width, height: bottom, fill: "#fff" }),
    ...heading,
    svgElement("g", { transform: `translate(${scale * left} ${top}) scale(${scale})` }, ...plot.childNodes),
  );
  return { svg: new XMLSerializer().serializeToString(svg), width: millimetres, height };
}

const svgAddress = ({ svg }) => URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));

/** A data address. */
async function pngOf(drawn) {
  const [width, height] = [drawn.width, drawn.height].map((side) => Math.round(side * PNG_DOTS_PER_MM));
  const address = svgAddress(drawn);
  const image = await loaded(address);
  URL.revokeObjectURL(address);
  return painted(image, width, height).canvas.toDataURL("image/png");
}
