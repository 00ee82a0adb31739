// Printing. The browser waits for nothing, so every figure is drawn at once, at the width that it has on paper.

function preparePrinting() {
  let opened = [];
  const figures = () => [...cards.values()].filter((card) => card.spec.plot && card.figure.isConnected);
  addEventListener("beforeprint", () => {
    rememberPlace();
    opened = [...document.querySelectorAll("details:not([open])")];
    for (const own of opened) own.open = true;
    document.documentElement.classList.add("printing");
    for (const card of figures()) {
      erase(card);
      if (window.Plotly) draw(card, withoutWebGL(card.spec.plot)); // WebGL would paint only a frame later
    }
  });
  addEventListener("afterprint", () => {
    for (const own of opened) own.open = false;
    document.documentElement.classList.remove("printing");
    figures().forEach(erase);
    moveTo(state.section, history.state?.depth);
    drawNearby();
  });
}
